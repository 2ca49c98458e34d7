// The training loop. It knows no model: it takes a loss function and batches of named tensors.
#pragma once

#include "nn/optimizer.h"
#include "tensor/capture.h"

namespace ppap {

/// From a batch on the model's device to single values. "loss" is minimised and must be a mean over
/// the batch; the others are only reported. It is captured, so see `capture` for its rules.
using LossFunction = std::function<TensorMap(const TensorMap& batch)>;

struct Plan {
  /// The length of the run. If `steps` is 0, the first steps are timed, and as many are planned as
  /// fit in `seconds`.
  int64_t steps = 0;
  double seconds = 0;
  /// The batch for a step, on any device. Every tensor's first axis is the sample.
  std::function<TensorMap(int64_t step)> batch;
  std::function<double(int64_t step, int64_t steps)> rate;
  /// Called after each step, with the steps done and planned. Returning false ends the run.
  /// `settled` is false while the plan is still an estimate.
  std::function<bool(int64_t done, int64_t steps, bool settled)> after_step;
};

class Trainer {
 public:
  /// Batches larger than `micro_batch`, if that is not 0, are run in parts whose gradients add up.
  Trainer(Params& params, Optimizer& optimizer, LossFunction loss, int64_t micro_batch = 0);
  Trainer(const Trainer&) = delete;

  /// One update. Returns the loss function's values and "gradient_norm", without waiting for them.
  TensorMap step(const TensorMap& batch, double rate);
  /// Runs from the optimiser's current step to the end of the plan.
  void fit(const Plan& plan);

  struct Report {
    std::map<std::string, double> means;  // over the steps that were not skipped
    int64_t steps = 0, skipped = 0;
    std::string skipped_for;  // the values that were not finite
  };
  /// What happened since the last report. Waits for the device. Throws if the last 20 steps were
  /// all skipped, as the weights will then never change again.
  Report report();

 private:
  TensorMap run(const TensorMap& batch);
  void read_results();

  Params& params_;
  Optimizer& optimizer_;
  LossFunction loss_;
  int64_t micro_batch_;
  StepFunction captured_;
  std::vector<TensorMap> unread_;
  Report totals_;
  int skipped_in_a_row_ = 0;
};

}  // namespace ppap
