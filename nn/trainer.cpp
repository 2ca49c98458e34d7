#include "nn/trainer.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace ppap {
namespace {

constexpr int max_skipped_in_a_row = 20;
constexpr size_t max_unread_steps = 64;

/// Turns a time budget into a number of steps. The estimate follows the measured rate, and is
/// fixed for good once enough of the budget has passed to trust it.
class StepBudget {
 public:
  explicit StepBudget(double seconds) : seconds_(seconds) {}
  bool settled() const { return settled_; }

  /// The steps that fit, given that `done` have just finished.
  int64_t estimate(int64_t done) {
    const double now = std::chrono::duration<double>(Clock::now() - start_).count();
    ends_.push_back(now);
    // The later half only: the first steps fill caches and record graphs.
    const size_t count = ends_.size(), timed = (count + 1) / 2;
    const double each = (now - (count > timed ? ends_[count - timed - 1] : 0)) / timed;
    settled_ = now >= 0.3 * seconds_ || (count >= 8 && now >= std::min(0.08 * seconds_, 120.0));
    return done + std::max<int64_t>(0, static_cast<int64_t>((seconds_ - now) / each));
  }

 private:
  using Clock = std::chrono::steady_clock;
  double seconds_;
  Clock::time_point start_ = Clock::now();
  std::vector<double> ends_;
  bool settled_ = false;
};

}  // namespace

Trainer::Trainer(Params& params, Optimizer& optimizer, LossFunction loss, int64_t micro_batch)
    : params_(params),
      optimizer_(optimizer),
      loss_(std::move(loss)),
      micro_batch_(micro_batch),
      captured_(capture(params.device(), [this](const TensorMap& batch) { return run(batch); })) {}

TensorMap Trainer::run(const TensorMap& batch) {
  require(!batch.empty(), "trainer: the batch holds no tensors");
  const int64_t samples = batch.begin()->second.size(0);
  // Parts are as equal as can be, so that none is left with too few samples for batch norm.
  const int64_t parts = micro_batch_ > 0 ? (samples + micro_batch_ - 1) / micro_batch_ : 1;
  TensorMap results;
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t first = i * samples / parts, count = (i + 1) * samples / parts - first;
    TensorMap part;
    for (const auto& [name, tensor] : batch) {
      require(tensor.size(0) == samples, "trainer: '{}' has {} samples, not {}", name,
              tensor.size(0), samples);
      part[name] = slice(tensor, 0, first, count);
    }
    params_.first_sample = first;
    TensorMap values = loss_(part);
    require(values.contains("loss"), "trainer: the loss function gave no \"loss\"");
    for (auto& [name, value] : values) {
      if (parts > 1) value = widen(value) * (static_cast<double>(count) / samples);
      results[name] = i == 0 ? value.detach() : results.at(name) + value.detach();
    }
    backward(values.at("loss"));
  }
  params_.first_sample = 0;
  results["gradient_norm"] = optimizer_.update();
  return results;
}

TensorMap Trainer::step(const TensorMap& batch, double rate) {
  if (unread_.size() >= max_unread_steps) read_results();
  params_.training = true;
  params_.set_step(optimizer_.steps);
  optimizer_.begin_step(rate);
  return unread_.emplace_back(captured_(batch));
}

void Trainer::fit(const Plan& plan) {
  require(plan.steps > 0 || plan.seconds > 0, "trainer: the plan needs steps or seconds");
  StepBudget budget(plan.seconds);
  bool settled = plan.steps > 0;
  for (int64_t steps = settled ? plan.steps : optimizer_.steps + 1000; optimizer_.steps < steps;) {
    const int64_t index = optimizer_.steps;
    step(plan.batch(index), plan.rate(index, steps));
    if (!settled) {
      params_.device().runtime().synchronize();
      steps = budget.estimate(optimizer_.steps);
      settled = budget.settled() || steps == optimizer_.steps;
    }
    if (plan.after_step && !plan.after_step(optimizer_.steps, steps, settled)) return;
  }
}

void Trainer::read_results() {
  for (const TensorMap& results : std::exchange(unread_, {})) {
    std::map<std::string, double> values;
    std::string not_finite;
    for (const auto& [name, value] : results) {
      if (!std::isfinite(values[name] = value.item()))
        not_finite += (not_finite.empty() ? "" : ", ") + name;
    }
    if (std::isfinite(values.at("gradient_norm"))) {
      skipped_in_a_row_ = 0;
      ++totals_.steps;
      for (const auto& [name, value] : values) totals_.means[name] += value;
      continue;
    }
    ++totals_.skipped;
    totals_.skipped_for = not_finite;
    require(++skipped_in_a_row_ < max_skipped_in_a_row,
            "training stopped: {} steps in a row had values that were not finite ({}); try a lower "
            "learning rate",
            max_skipped_in_a_row, not_finite);
  }
}

Trainer::Report Trainer::report() {
  read_results();
  Report report = std::exchange(totals_, {});
  for (auto& [name, sum] : report.means) sum /= report.steps;
  return report;
}

}  // namespace ppap
