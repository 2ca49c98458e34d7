// AdamW and SGD: one kernel over flat buffers, which also refreshes the bf16 weights.
#pragma once

#include <limits>

#include "nn/params.h"

namespace ppap {

/// How one parameter is treated.
struct Group {
  double rate_factor = 1;
  double weight_decay = 0;
};

struct OptimizerOptions {
  /// AdamW decays weights apart from the gradient. SGD adds the decay to it, before momentum.
  enum class Rule : uint8_t { adamw, sgd } rule = Rule::adamw;
  double beta1 = 0.9;  // SGD's momentum
  double beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0;
  double max_norm = std::numeric_limits<double>::infinity();  // of the whole gradient
  /// May change each parameter's group, which starts as {1, weight_decay}.
  std::function<void(const Parameter&, Group&)> group;
};

/// Trains what is trainable in `params` when it is made.
class Optimizer {
 public:
  explicit Optimizer(Params& params, OptimizerOptions options = {});

  /// Updates the weights and clears their gradients. Returns the gradient's norm; if that is not
  /// finite, the weights were left alone.
  Tensor step(double rate) {
    begin_step(rate);
    return update();
  }
  /// The halves of `step`: the first uploads the rate, and the second can be captured.
  void begin_step(double rate);
  Tensor update();

  /// The moments, to save or to assign to. With `steps` they are the optimiser's whole state.
  TensorMap state() const;
  int64_t steps = 0;

  struct Trained {
    Parameter parameter;
    Tensor gradient;  // a slice of one flat buffer, which it still holds after `update`
  };
  /// In the buffer's order.
  const std::vector<Trained>& trained() const { return trained_; }

 private:
  OptimizerOptions options_;
  std::vector<Trained> trained_;
  Tensor flat_gradients_, first_, second_, runs_, schedule_;
};

}  // namespace ppap
