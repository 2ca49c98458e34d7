#include <atomic>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "autograd/ops.h"
#include "tensor/allocator.h"
#include "tensor/philox.h"
#include "tensor/safetensors.h"
#include "tests/support.h"

using namespace ppap;
using test::message_of;

namespace {

std::string safetensors_with(const std::string& header, size_t data_bytes) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header + std::string(data_bytes, 0);
}

}  // namespace

TEST_CASE("Philox gives the published known answers") {
  const Philox zero(0, 0, 0, 0, 0), ones(~0ULL, ~0U, ~0U, ~0U, ~0U);
  CHECK(std::vector(zero.words, zero.words + 4) ==
        std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(std::vector(ones.words, ones.words + 4) ==
        std::vector<uint32_t>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

TEST_CASE("random tensors have the right moments") {
  const Tensor n = normal({200'001}, 7), u = uniform({200'001}, 7);
  CHECK(std::abs(mean(n).item()) < 0.01);
  CHECK(mean(square(n)).item() == doctest::Approx(1).epsilon(0.01));
  CHECK(mean(square(square(n))).item() == doctest::Approx(3).epsilon(0.03));
  CHECK(mean(square(u - 0.5)).item() * 12 == doctest::Approx(1).epsilon(0.01));
  CHECK(normal({9}, 7).values() != normal({9}, 8).values());
}

TEST_CASE("results have the same bits on any number of threads") {
  const auto run = [](int threads) {
    set_thread_count(threads);
    const Tensor x = leaf(normal({3, 40, 40, 24}, 1, DType::bf16));
    const Tensor filters = leaf(normal({72, 3, 3, 24}, 2, DType::bf16));
    const Tensor scale = leaf(uniform({72}, 3));
    Tensor y = batch_norm(conv2d(x, filters, {1, 1}), scale, scale, {zeros({72}), zeros({72})});
    y = self_attention(reshape(layer_norm(y, scale, scale), {48, 100, 72}), 2);
    const Tensor loss = sum(square(y));
    backward(loss);
    return concat({reshape(loss, {1}), reshape(grad(x), {-1}), reshape(grad(filters), {-1}),
                   grad(scale)},
                  0)
        .values();
  };
  const int before = thread_count();
  const std::vector<float> alone = run(1);
  CHECK((run(2) == alone));
  CHECK((run(7) == alone));
  set_thread_count(before);
}

TEST_CASE("parallel_for runs each task once, and rethrows") {
  std::vector<std::atomic<int>> runs(100);
  for (int round = 0; round < 200; ++round) {
    parallel_for(10, [&](int64_t i) { parallel_for(10, [&](int64_t j) { ++runs[10 * i + j]; }); });
  }
  for (const auto& count : runs) CHECK(count == 200);
  CHECK(message_of([] { parallel_for(9, [](int64_t i) { require(i != 5, "task {}", i); }); }) ==
        "task 5");
}

TEST_CASE("copies follow any layout") {
  Rng rng(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape{1 + rng.below(4), 1 + rng.below(5), 1 + rng.below(70)};
    const DType types[] = {DType::f32, DType::f64, DType::i32, DType::i64, DType::f16};
    const Tensor whole = reshape(arange(shape.product(), types[rng.below(5)]), shape);
    const int axis = static_cast<int>(rng.below(3));
    const int64_t start = rng.below(shape[axis]);
    const View view = whole.view()
                          .sliced(axis, start, shape[axis] - start)
                          .transposed(static_cast<int>(rng.below(3)), -1);
    std::vector<int32_t> expected(view.size());
    for (int64_t i = 0; i < view.size(); ++i)
      expected[i] = start * shape.product(axis + 1) + view.offset_of(i);
    REQUIRE((copy_of(whole.detach(view), types[rng.below(5)], {}).values<int32_t>() == expected));
  }
}

TEST_CASE("narrow types round to nearest even") {
  const auto through = [](DType dtype, const std::vector<float>& values) {
    return copy_of(tensor_of(values), dtype, {}).values();
  };
  const std::string before = instruction_set();
  for (const std::string& name : instruction_sets()) {
    use_instruction_set(name);
    CHECK((through(DType::bf16, {257, 259, -257.5, INFINITY}) ==
           std::vector<float>{256, 260, -258, INFINITY}));
    CHECK(std::isnan(through(DType::bf16, {NAN})[0]));
  }
  use_instruction_set(before);
  CHECK((through(DType::f16, {2049, 2051, -65504, 65520, 0x1p-24, 0x1p-26}) ==
         std::vector<float>{2048, 2052, -65504, INFINITY, 0x1p-24, 0}));
  CHECK((through(DType::u8, {-3, 7.9F, 300, NAN}) == std::vector<float>{0, 7, 255, 0}));
  const std::vector<int64_t> large{INT64_MAX - 1, 5};
  CHECK((transpose(expand(tensor_of(large), {2, 2})).values<int64_t>()[1] == large[0]));
}

TEST_CASE("exp is accurate over its whole range in every build") {
  const Tensor x = arange(1740) * 0.1 - 85.5;
  const std::string before = instruction_set();
  for (const std::string& name : instruction_sets()) {
    use_instruction_set(name);
    for (const double ratio : (exp(x) / exp(cast(x, DType::f64))).values<double>()) {
      REQUIRE(std::abs(ratio - 1) < 5e-7);
    }
    const auto edges = exp(tensor_of<float>({-INFINITY, -200, 100, INFINITY, NAN})).values();
    CHECK((std::vector(edges.begin(), edges.end() - 1) ==
           std::vector<float>{0, 0, INFINITY, INFINITY}));
    CHECK(std::isnan(edges.back()));
  }
  use_instruction_set(before);
}

TEST_CASE("assigning between overlapping views reads before it writes") {
  const Tensor x = arange(5000);
  slice(x, 0, 1, 4999).assign(slice(x, 0, 0, 4999));
  CHECK((slice(x, 0, 1, 4999).values() == arange(4999).values()));
}

TEST_CASE("the allocator never overlaps blocks, and merges them again") {
  static int segments = 0;
  CachingAllocator cache([](size_t bytes) { return ++segments, std::aligned_alloc(256, bytes); },
                         [](void* segment, size_t) { --segments, std::free(segment); }, 2 << 20);
  std::map<char*, size_t> held;
  Rng rng(2);
  for (int i = 0; i < 3000; ++i) {
    if (!held.empty() && rng.chance(0.49)) {
      const auto block = std::next(held.begin(), rng.below(held.size()));
      REQUIRE(cache.release(block->first));
      held.erase(block);
      continue;
    }
    const size_t bytes = 1 + rng.below(rng.chance(0.05) ? 3 << 20 : 50'000);
    const auto [block, is_new] = held.emplace(static_cast<char*>(cache.allocate(bytes)), bytes);
    REQUIRE(is_new);
    REQUIRE((std::next(block) == held.end() || block->first + bytes <= std::next(block)->first));
    REQUIRE((block == held.begin() ||
             std::prev(block)->first + std::prev(block)->second <= block->first));
  }
  for (const auto& block : held) cache.release(block.first);
  CHECK(cache.use().in_use == 0);
  cache.trim();
  CHECK(segments == 0);
}

TEST_CASE("safetensors keep names, types, values and metadata") {
  const test::TempDir folder;
  TensorFile file{{{"odd bytes", arange(3, DType::u8)},
                   {"turned", transpose(normal({3, 5}, 1, DType::bf16))},
                   {"scalar", full({}, 0.1, DType::f64)},
                   {"none", empty({0, 4})}},
                  {{"note", "caf\xc3\xa9 \"{[\""}}};
  save_safetensors(folder / "a.safetensors", file);
  const TensorFile loaded = load_safetensors(folder / "a.safetensors");
  CHECK(loaded.metadata == file.metadata);
  REQUIRE(loaded.tensors.size() == 4);
  for (const auto& [name, tensor] : file.tensors) {
    CHECK(loaded.tensors.at(name).describe() == tensor.describe());
    CHECK((loaded.tensors.at(name).values<double>() == tensor.values<double>()));
  }
}

TEST_CASE("damaged safetensors are refused with their cause") {
  const test::TempDir folder;
  const auto error_for = [&](const std::string& bytes) {
    write_file(folder / "bad", bytes);
    return message_of<InputError>([&] { load_safetensors(folder / "bad"); });
  };
  const auto entry = [](const std::string& shape, int end) {
    return fmt::format(R"({{"dtype":"F32","shape":{},"data_offsets":[0,{}]}})", shape, end);
  };
  const auto with_w = [&](const std::string& w, int bytes) {
    return error_for(safetensors_with("{\"w\":" + w + "}", bytes));
  };
  CHECK(with_w(entry("[2]", 8), 8) == "no error");
  CHECK_CONTAINS(with_w(entry("[2]", 8), 7), "'w': it ends at byte 8 of 7");
  CHECK_CONTAINS(with_w(entry("[3]", 8), 8), "needs 12 bytes");
  CHECK_CONTAINS(with_w(entry("[4294967296,4294967296]", 0), 8), "impossible");
  CHECK_CONTAINS(with_w(entry("[-2,-1]", 8), 8), "impossible");
  CHECK_CONTAINS(with_w(entry("[2]", 8) + ",\"v\":" + entry("[2]", 8), 8), "overlap");
  CHECK_CONTAINS(with_w(std::string(100'000, '['), 0), "limit of 64");
  CHECK_CONTAINS(error_for(std::string(8, '\x7f') + "{}"), "limit of 100 MB");
  CHECK_CONTAINS(error_for(""), "another kind of file");
  CHECK_CONTAINS(message_of<InputError>([&] { load_safetensors(folder / "absent"); }),
                 "No such file");
}

TEST_CASE("tensors print their shape and the ends of long axes") {
  CHECK(reshape(arange(40, DType::i32), {2, 20}).str() ==
        "i32 [2, 20] on cpu\n"
        "[[    0     1     2 ...    17    18    19]\n"
        " [   20    21    22 ...    37    38    39]]");
  CHECK(full({}, 0.25, DType::bf16).str() == "bf16 [] on cpu\n     0.25");
}

TEST_CASE("device names are checked") {
  CHECK(Device::parse("cpu").is_cpu());
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x"}) {
    CHECK_CONTAINS(message_of<InputError>([&] { Device::parse(name); }), "unknown device");
  }
  CHECK_CONTAINS(message_of<InputError>([] { Device::parse("cuda"); }), "without CUDA");
}
