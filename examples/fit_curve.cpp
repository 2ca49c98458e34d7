// Fits a small network to a sine wave.
#include "nn/layers.h"
#include "nn/losses.h"
#include "nn/optimizer.h"

using namespace ppap;

struct Network {
  Scope scope;
  Linear hidden{scope / "hidden", 1, 64}, output{scope / "output", 64, 1};
  Tensor operator()(const Tensor& x) const {
    return output(hidden(x, {.activation = math::Gelu{}}));
  }
};

int main() try {
  const Tensor x = uniform({256, 1}, 1) * 6.0 - 3.0;
  std::vector<float> sines = x.values();
  for (float& value : sines) value = std::sin(value);
  const Tensor y = tensor_of(sines, x.shape());

  Params params;
  const Network network{params.root()};
  Optimizer optimizer(params);
  double error = 0;
  for (int step = 0; step <= 500; ++step) {
    const Tensor loss = mse_loss(network(x), y);
    backward(loss);
    optimizer.step(0.01);
    error = loss.item();
    if (step % 100 == 0) fmt::print("step {:3}: mean squared error {:.5f}\n", step, error);
  }
  return error < 1e-3 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
