// An op of your own: its gradient by hand, then the checks that every built-in op gets.
#include <cstdio>

#include "autograd/ops.h"
#include "autograd/table/table.h"

using namespace ppap;

/// y = log(1 + exp(x)), and dy/dx = sigmoid(x). Composing exp and log would overflow, and would
/// keep two more tensors for the backward pass.
Tensor softplus(const Tensor& input) {
  const Tensor x = input.detach();
  const Tensor y = relu(x) + log(1.0 + exp(-abs(x)));
  return record("softplus", y, {input},
                [x](const Tensor& dy, Grads& dx) { dx[0].add(dy * sigmoid(x)); });
}

/// The same with a slip: it forgets that the slope depends on x.
Tensor careless_softplus(const Tensor& x) {
  return record("careless_softplus", softplus(x.detach()), {x},
                [](const Tensor& dy, Grads& dx) { dx[0].add(dy); });
}

bool show(const char* check, const Verdict& verdict) {
  std::printf("%-26s%s (error %.1e)\n", check,
              verdict.passed() ? "passed" : verdict.failure.c_str(), verdict.error);
  return verdict.passed();
}

int main() try {
  // One call checks a gradient.
  const std::vector<Tensor> inputs{normal({4, 5}, 1)};
  const bool right = show("softplus", gradcheck([](auto& x) { return softplus(x[0]); }, inputs));
  const bool wrong = !show("careless_softplus",
                           gradcheck([](auto& x) { return careless_softplus(x[0]); }, inputs));

  // A row also checks it in bf16, on strided and frozen inputs, and with gradients that add up.
  const table::Row row{.name = "softplus",
                       .op = [](const table::Case& c) { return softplus(c["x"]); },
                       .cases = {"x=[3,67]", "x=[2,5]:scale=100"}};
  const auto settings = table::every_usage(Device::cpu(), DType::bf16);
  const bool robust = show("softplus in bf16", table::compare_with_f64(row, settings));
  return right && wrong && robust ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
