#include <algorithm>

#include "autograd/ops.h"
#include "autograd/profiler.h"
#include "tests/support.h"

using namespace ppap;
using test::message_of;

TEST_CASE("gradients add up over uses and passes, without touching shared memory") {
  const Tensor x = leaf(tensor_of<float>({1, 2})), seed = tensor_of<float>({1, 10});
  for (int pass = 0; pass < 2; ++pass) {
    const Tensor a = x * 2, b = x * 3;
    backward((a + b) + square(a), seed);  // a and b first share the seed as their gradient
  }
  CHECK((grad(x).values() == std::vector<float>{2 * 13, 2 * 210}));
  CHECK((seed.values() == std::vector<float>{1, 10}));
  clear_grad(x);
  CHECK(!grad(x));
}

TEST_CASE("backward frees each saved tensor before it goes on") {
  const Tensor x = leaf(full({4}, 1));
  std::weak_ptr<Storage> saved;
  bool was_freed = false;
  const auto build = [&] {
    const Tensor early = record("probe", x.detach(), {x}, [&](const Tensor& dy, Grads& dx) {
      was_freed = saved.expired();
      dx[0].add(dy);
    });
    const Tensor hidden = exp(early);
    saved = hidden.storage().weak_from_this();
    return sum(square(hidden));
  };
  const Tensor loss = build();
  REQUIRE(!saved.expired());
  backward(loss);
  CHECK(was_freed);
  CHECK_CONTAINS(message_of([&] { backward(loss); }), "freed by an earlier backward pass");
}

TEST_CASE("no gradient is lost silently") {
  const Tensor x = leaf(full({2}, 1));
  const Tensor forgetful = record("forgetful", x.detach(), {x}, [](const Tensor&, Grads&) {});
  CHECK_CONTAINS(message_of([&] { backward(sum(forgetful)); }), "forgetful gave no gradient");

  const Tensor loss = sum(square(x));
  x.fill(2);
  CHECK_CONTAINS(message_of([&] { backward(loss); }), "input of square was overwritten");

  const NoGrad no_grad;
  CHECK_CONTAINS(message_of([&] { backward(sum(x)); }), "nothing that wants a gradient");
}

TEST_CASE("a leaf's hook runs once, when its gradient is whole") {
  const Tensor early = leaf(full({}, 2)), late = leaf(full({}, 3));
  std::vector<double> seen;
  on_grad_ready(early, [&] { seen.push_back(grad(early).item()); });
  on_grad_ready(late, [&] { seen.push_back(grad(late).item()); });
  backward((early * early) * late * late);
  CHECK((seen == std::vector<double>{24, 36}));
  on_grad_ready(early, {});
}

TEST_CASE("the profiler counts each pass once, and the graph can be drawn") {
  const Tensor x = leaf(full({1, 4, 4, 3}, 1)), filters = leaf(full({3, 2, 2, 5}, 1));
  const Profiler profiler({});
  const Tensor loss = sum(conv_transpose2d(x, filters, {2, 0}));
  const std::string drawing = graphviz(loss);
  CHECK_CONTAINS(drawing, "conv_transpose2d\\n[1, 8, 8, 5]");
  CHECK(std::count(drawing.begin(), drawing.end(), '>') == 3);
  backward(loss);
  std::vector<std::pair<std::string, double>> seen;
  for (const auto& event : profiler.events()) seen.emplace_back(event.op, event.flops);
  CHECK((seen ==
         decltype(seen){
             {"conv_transpose2d", 1920}, {"sum", 0}, {"sum", 0}, {"conv_transpose2d", 3840}}));
}

TEST_CASE("a bf16 row that is gathered many times loses none of its gradient") {
  const Tensor x = leaf(full({1, 1}, 1, DType::bf16));
  backward(sum(gather(x * 1.0, zeros({1024}, DType::i32))));  // in bf16, 256 + 1 is 256
  CHECK(grad(x).item() == 1024);
}

TEST_CASE("a long chain is built, run and dropped without recursion") {
  const Tensor x = leaf(full({}, 1));
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 50'000; ++i) {
      y = record("same", y, {y}, [](const Tensor& dy, Grads& dx) { dx[0].add(dy); });
    }
    return y;
  };
  chain();
  backward(chain());
  CHECK(grad(x).item() == 1);
}
