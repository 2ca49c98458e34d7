// Memory, transfers, graphs and saved tuning.
#include <numeric>

#include "autograd/ops.h"
#include "tensor/capture.h"
#include "tests/cuda/support.h"

namespace ppap::test {

TEST_CASE("uploads keep their place among the kernels, however many are in flight") {
  NEED_GPU();
  const Tensor input = empty({5}, DType::f32, gpu);
  Tensor total = zeros({5}, DType::f32, gpu);
  for (int i = 1; i <= 100; ++i) {
    input.assign(full({5}, i));
    total = total + input;
  }
  CHECK(total.values() == std::vector<float>(5, 5050));

  std::vector<int32_t> long_run(1'200'001);  // over two staging buffers
  std::iota(long_run.begin(), long_run.end(), 0);
  CHECK(tensor_of(long_run, {-1}, gpu).values<int32_t>() == long_run);
}

TEST_CASE("a fetch gives the values of its moment, whenever it is ended") {
  NEED_GPU();
  const Tensor x = empty({1000}, DType::f32, gpu);
  std::vector<std::function<Tensor()>> fetches;
  for (int i = 0; i < 4; ++i) {
    x.fill(-1);
    fetch(x);  // never ended, so its memory is used again
    x.fill(i);
    fetches.push_back(fetch(x));
  }
  for (const int i : {1, 3, 0, 2}) CHECK(fetches[i]().values() == std::vector<float>(1000, i));
}

TEST_CASE("a step varies its kernels only by giving up its graph") {
  NEED_GPU();
  CHECK(may_vary(false));
  for (const bool worth_a_graph : {false, true}) {
    int calls = 0;
    const StepFunction step = capture(gpu, [&](const TensorMap& inputs) {
      ++calls;
      CHECK(may_vary(worth_a_graph) == worth_a_graph);
      CHECK_FALSE(may_vary(false));
      CHECK(stays_eager() == worth_a_graph);
      return inputs;
    });
    for (int i = 0; i < 4; ++i) CHECK(step({{"x", full({1}, i)}}).at("x").item() == i);
    CHECK(calls == (worth_a_graph ? 4 : 2));
  }
}

TEST_CASE("a graph's memory is its own until the graph and its results are gone") {
  NEED_GPU();
  const size_t before = gpu.runtime().memory_use().in_use;
  {
    Tensor older = full({1000}, 3, DType::f32, gpu), result;
    auto graph = gpu.runtime().capture([&] {
      result = (older + 1.0) * 2.0;
      older = {};
    });
    REQUIRE(graph != nullptr);
    const Tensor first = full({1000}, 5, DType::f32, gpu),
                 second = full({1000}, 7, DType::f32, gpu);
    graph->replay();
    graph = nullptr;
    CHECK(sum(first + second).item() == 12000);
    CHECK(sum(result).item() == 8000);
  }
  empty({1}, DType::f32, gpu);  // dropped graphs are freed at the next allocation
  CHECK(gpu.runtime().memory_use().in_use == before);
}

TEST_CASE("a captured step cannot touch the host, and the GPU works on after it tries") {
  NEED_GPU();
  const Tensor x = full({3}, 2, DType::f32, gpu);
  Runtime& runtime = gpu.runtime();
  CHECK_CONTAINS(message_of([&] { runtime.capture([&] { sum(x).item(); }); }), "read values back");
  CHECK_CONTAINS(message_of([&] { runtime.capture([&] { x.assign(zeros({3})); }); }), "upload");
  CHECK(sum(x).item() == 6);
}

TEST_CASE("each set of input shapes gets its own graph, and results outlive the next replay") {
  NEED_GPU();
  int calls = 0;
  const StepFunction step = capture(gpu, [&](const TensorMap& inputs) {
    ++calls;
    return TensorMap{{"sum", sum(inputs.at("x"))}};
  });
  std::vector<Tensor> sums;
  sums.reserve(8);
  for (int i = 0; i < 8; ++i) sums.push_back(step({{"x", full({2 + i % 2}, i)}}).at("sum"));
  for (int i = 0; i < 8; ++i) CHECK(sums[i].item() == i * (2 + i % 2));
  CHECK(calls == 4);
}

TEST_CASE("running out of memory says how much was needed and what to change") {
  NEED_GPU();
  const auto too_much = [] { empty({int64_t{1} << 40}, DType::u8, gpu); };
  for (const std::string& message :
       {message_of(too_much), message_of([&] { gpu.runtime().capture(too_much); })}) {
    CHECK_CONTAINS(message, "1048576 MiB more");
    CHECK_CONTAINS(message, "--batch");
  }
  CHECK(sum(full({3}, 2, DType::f32, gpu)).item() == 6);
}

TEST_CASE("a second GPU is refused") {
  NEED_GPU();
  CHECK_CONTAINS(message_of<InputError>([] { Device::parse("cuda:1"); }), "one GPU");
}

}  // namespace ppap::test
