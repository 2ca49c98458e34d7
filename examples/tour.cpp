// The code of docs/tour.md. A test checks that the page quotes it exactly.
#include <iostream>

#include "autograd/ops.h"
#include "nn/transformer.h"
#include "tensor/capture.h"

using namespace ppap;

void strides() {
  const Tensor grid = reshape(arange(6), {2, 3});  // strides [3, 1]
  const Tensor turned = transpose(grid);           // strides [1, 3]: the same memory
  const Tensor rows = expand(arange(3), {2, 3});   // strides [0, 1]: one row, read twice
  std::cout << turned << '\n' << grid + rows << '\n';
  require(turned.view().data == grid.view().data, "a view copies nothing");
}

Tensor cube(const Tensor& input) {
  const Tensor x = input.detach();
  return record("cube", x * x * x, {input},
                [x](const Tensor& dy, Grads& dx) { dx[0].add(dy * 3.0 * x * x); });
}

void gradients() {
  const Tensor x = leaf(tensor_of<float>({1, 2}));
  const Tensor loss = sum(cube(x) + x);
  std::cout << graphviz(loss);
  backward(loss);
  require(grad(x).values() == std::vector<float>{4, 13}, "the slope is 3 x^2 + 1");
}

void attention_by_hand() {
  const Tensor q = normal({2, 5, 16}, 1), k = normal({2, 7, 16}, 2), v = normal({2, 7, 16}, 3);
  const Tensor by_hand = matmul(softmax(matmul(q, transpose(k)) / std::sqrt(16.0)), v);
  require(mean(abs(attention(q, k, v, 1) - by_hand)).item() < 1e-6, "the kernel agrees");
}

void modules() {
  const Device device = Device::best();
  Params params(device, device.fastest_dtype());
  const Transformer tower(params.root() / "tower", {.width = 64, .depth = 2, .heads = 4});
  const StepFunction encode = capture(device, [&](const TensorMap& inputs) {
    const NoGrad no_grad;
    return TensorMap{{"features", tower(inputs.at("tokens"))}};
  });
  std::cout << encode({{"tokens", normal({3, 10, 64}, 4)}}).at("features").describe() << '\n';
}

int main() try {
  strides();
  gradients();
  attention_by_hand();
  modules();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
