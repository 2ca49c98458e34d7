// The op table on the emulated GPU, and proof that the emulation can fail.
#include "autograd/ops.h"
#include "tensor/capture.h"
#include "tests/cuda/emulation/controls.h"
#include "tests/cuda/support.h"

namespace ppap::test {
namespace {

using emulation::controls;
using emulation::counts;
using table::Usage;
constexpr DType f32 = DType::f32, bf16 = DType::bf16;

/// Each tensor is its own allocation: it starts as NaN, and ends at a guard.
void check_table(DType type, bool reversed) {
  REQUIRE(gpu_trouble() == "no error");
  const Setting order(controls.reversed, reversed), exact_memory(cuda::switches().cache, false);
  const auto settings = table::every_usage(gpu, type);
  for (const table::Row& row : table::rows()) CHECK_PASSES(compare_with_f64(row, settings));
  CHECK(counts.products > 0);
  CHECK(counts.convolutions > 0);
  if (type == bf16) CHECK(counts.tensor_cores > 0);
}

/// `row` must pass as it is, and fail in at least one thread order with the fault planted.
void check_caught(bool& fault, const table::Row& row, DType type) {
  REQUIRE(gpu_trouble() == "no error");
  bool caught = false;
  for (const bool reversed : {false, true}) {
    const Setting order(controls.reversed, reversed);
    CHECK_PASSES(on_gpu(row, {type}));
    const Setting planted(fault, true);
    caught |= !on_gpu(row, {type}).passed();
  }
  CHECK(caught);
}

}  // namespace

TEST_CASE("the op table in f32") { check_table(f32, false); }
TEST_CASE("the op table in f32 with threads reversed") { check_table(f32, true); }
TEST_CASE("the op table in bf16") { check_table(bf16, false); }
TEST_CASE("the op table in bf16 with threads reversed") { check_table(bf16, true); }

TEST_CASE("a shape for which the libraries have nothing still runs") {
  REQUIRE(gpu_trouble() == "no error");
  const Setting refuse(controls.libraries_refuse, true),
      exact_memory(cuda::switches().cache, false);
  const auto ways = {Usage::twice};
  for (const bool reversed : {false, true}) {
    const Setting order(controls.reversed, reversed);
    const DType type = reversed ? f32 : bf16;
    const emulation::Counts before = counts;
    CHECK_PASSES(
        on_gpu(row_with("conv2d", {"x=[2,13,9,3] filters=[8,3,3,3]:weight stride=2 padding=1",
                                   "x=[2,6,8,2] filters=[19,2,5,2]:weight stride=3 padding=2",
                                   "x=[2,6,4,3] filters=[5,2,2,3]:weight stride=2"}),
               {type}, ways));
    CHECK_PASSES(on_gpu(row_with("matmul", {"a=[3,18,35] b=[3,35,19]"}), {type}, ways));
    CHECK(counts.products + counts.convolutions == before.products + before.convolutions);
  }
}

TEST_CASE("each fast path can be switched off") {
  REQUIRE(gpu_trouble() == "no error");
  cuda::Switches& on = cuda::switches();
  const Setting cublas(on.cublas, false), cudnn(on.cudnn, false), flash(on.flash, false);
  const Setting graphs(on.graphs, false);
  const emulation::Counts before = counts;
  for (const char* name : {"SelfAttention", "ConvTranspose2d"}) {
    CHECK_PASSES(on_gpu(table::find_row(name), {bf16}));
  }
  CHECK(gpu.runtime().capture([] {}) == nullptr);
  CHECK(counts.products + counts.convolutions + counts.tensor_cores ==
        before.products + before.convolutions + before.tensor_cores);
}

TEST_CASE("the fastest algorithm is chosen once, and a saved choice is followed") {
  REQUIRE(gpu_trouble() == "no error");
  const Tensor x = full({256, 256}, 1, f32, gpu);
  const auto timings_for_product = [&] {
    const long before = counts.timings;
    CHECK(mean(matmul(x, x)).item() == 256);
    return counts.timings - before;
  };
  // Of the stand-in's three, the first does not run and the last is the fastest.
  const std::string fastest = "2 cuBLASLt 0 batch 1 f32:256x256";
  CHECK(timings_for_product() == 2);
  CHECK(timings_for_product() == 0);
  const std::string saved = gpu.runtime().tuning();
  const size_t at = saved.find(fastest);
  REQUIRE(at != std::string::npos);

  const std::string slower = std::string(saved).replace(at, 1, "1");
  gpu.runtime().restore_tuning("Another card" + slower.substr(slower.find('\n')));
  CHECK(gpu.runtime().tuning() == saved);
  gpu.runtime().restore_tuning(slower);
  CHECK(timings_for_product() == 0);
  CHECK(gpu.runtime().tuning() == slower);

  // One that does not run is passed over. Neither kind puts a trial into a graph.
  for (const char* index : {"0", "2"}) {
    gpu.runtime().restore_tuning(std::string(saved).replace(at, 1, index));
    const long before = counts.products;
    gpu.runtime().capture([&] { matmul(x, x); });
    CHECK(counts.products == before + 1);
    CHECK(gpu.runtime().tuning() == (index[0] == '0' ? slower : saved));
  }
}

TEST_CASE("cached memory is given back before the GPU is called full") {
  REQUIRE(gpu_trouble() == "no error");
  const Setting small(controls.memory, size_t{256} << 20);
  empty({90 << 20}, DType::u8, gpu);
  const long before = counts.allocations;
  empty({80 << 20}, DType::u8, gpu);
  CHECK(counts.allocations == before);
  CHECK_NOTHROW(empty({140 << 20}, DType::u8, gpu));
}

TEST_CASE("planted: a dropped barrier is caught") {
  check_caught(controls.drop_barriers, row_with("self_attention", {"qkv=[1,70,48] heads=1"}), bf16);
  check_caught(controls.drop_barriers, row_with("batch_norm", {"x=[300,5]"}), f32);
}

TEST_CASE("planted: a missing wait for shared memory is caught") {
  check_caught(controls.drop_copy_waits, row_with("self_attention", {"qkv=[1,5,48] heads=1"}),
               bf16);
}

TEST_CASE("planted: a missing sync is caught") {
  REQUIRE(gpu_trouble() == "no error");
  const Tensor seven = full({1}, 7, f32, gpu);
  CHECK(full({1}, 3, f32, gpu).item() == 3);  // which stays in the pinned memory
  {
    const Setting planted(controls.drop_host_syncs, true);
    CHECK(seven.item() == 3);
  }
  CHECK(seven.item() == 7);

  const Setting planted(controls.drop_stream_waits, true);
  CHECK(tensor_of(std::vector{0.125F}, {1}, gpu).item() != 0.125);
}

TEST_CASE("planted: a swapped leading dimension is caught") {
  check_caught(controls.swap_leading_dimensions, row_with("matmul", {"a=[5,7] b=[7,3]"}), f32);
}

TEST_CASE("planted: a scalar frozen by capture is caught") {
  REQUIRE(gpu_trouble() == "no error");
  const auto run = [](bool graphs) {
    const Setting replay(cuda::switches().graphs, graphs);
    double rate = 0;  // should have been an input
    const StepFunction step =
        capture(gpu, [&](const TensorMap& in) { return TensorMap{{"y", in.at("x") * rate}}; });
    std::vector<double> results;
    for (const double next : {1, 2, 3, 4}) {
      rate = next;
      results.push_back(step({{"x", full({1}, 1)}}).at("y").item());
    }
    return results;
  };
  CHECK(run(false) == std::vector<double>{1, 2, 3, 4});
  CHECK(run(true) == std::vector<double>{1, 2, 2, 2});
}

TEST_CASE("planted: a write past the end of a tensor is caught") {
#ifdef __SANITIZE_ADDRESS__
  SKIP("AddressSanitizer ends the process instead");
#endif
  REQUIRE(gpu_trouble() == "no error");
  const Setting exact_memory(cuda::switches().cache, false);
  {
    const Tensor x = empty({5}, f32, gpu);
    x.backend().iota(View::dense(x.view().data, f32, {6}));
  }
  CHECK_CONTAINS(message_of([] { gpu.runtime().synchronize(); }), "past the end");
}

}  // namespace ppap::test
