// The training loop. It knows no model: it takes a loss function and batches of named tensors.
// With several ranks, each runs its share of every batch, and all get the weights that one would.
#pragma once

#include <optional>

#include "nn/gradient_sharing.h"
#include "tensor/capture.h"
#include "tensor/ranks.h"

namespace ppap {

/// From a batch on the model's device to single values. "loss" is minimised and must be a mean over
/// the batch; the others are only reported. It is captured, so see `capture` for its rules.
using LossFunction = std::function<TensorMap(const TensorMap& batch)>;

/// The samples of a batch that this rank runs: its share, or the first as a dummy if it has none.
inline ranks::Share samples_to_load(int64_t samples) {
  return ranks::share(samples).count > 0 ? ranks::share(samples) : ranks::Share{0, 1};
}

struct Plan {
  /// The length of the run. If `steps` is 0, the first steps are timed, and as many are planned as
  /// fit in `seconds`.
  int64_t steps = 0;
  double seconds = 0;
  /// The batch for a step, on any device. Every tensor's first axis is the sample.
  std::function<TensorMap(int64_t step)> batch;
  std::function<double(int64_t step, int64_t steps)> rate;
  /// Called after each step, with the steps done and planned. False from any rank ends the run.
  /// `settled` is false while the plan is still an estimate.
  std::function<bool(int64_t done, int64_t steps, bool settled)> after_step;
  /// If this gives the size of each step's whole batch, `batch` need hold only `samples_to_load`.
  std::function<int64_t(int64_t step)> samples;
};

class Trainer {
 public:
  /// A rank runs at most `micro_batch` samples at once, unless that is 0; their gradients add up.
  Trainer(Params& params, Optimizer& optimizer, LossFunction loss, int64_t micro_batch = 0);
  Trainer(const Trainer&) = delete;

  /// One update. Returns the loss function's values and "gradient_norm", without waiting for them.
  /// `samples` is as in Plan, or 0 if the batch is whole.
  TensorMap step(const TensorMap& batch, double rate, int64_t samples = 0);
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
  TensorMap run(const TensorMap& batch, int64_t samples);
  void read_results();

  Params& params_;
  Optimizer& optimizer_;
  LossFunction loss_;
  int64_t micro_batch_;
  std::optional<GradientSharing> sharing_;
  std::map<int64_t, StepFunction> captured_;  // by the size of the whole batch
  std::vector<TensorMap> unread_;
  Report totals_;
  int skipped_in_a_row_ = 0;
};

}  // namespace ppap
