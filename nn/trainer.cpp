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

TensorMap rows_of(TensorMap batch, ranks::Share rows) {
  for (auto& [name, tensor] : batch) tensor = slice(tensor, 0, rows.first, rows.count);
  return batch;
}

void sum_over_ranks(TensorMap& values) {
  std::vector<Tensor> parts;
  for (const auto& [name, value] : values) parts.push_back(reshape(widen(value), {1}));
  const Tensor all = concat(parts, 0);
  all.device().runtime().begin_sum(all);
  all.device().runtime().finish_sums();
  int64_t index = 0;
  for (auto& [name, value] : values) value = select(all, 0, index++);
}

}  // namespace

Trainer::Trainer(Params& params, Optimizer& optimizer, LossFunction loss, int64_t micro_batch)
    : params_(params), optimizer_(optimizer), loss_(std::move(loss)), micro_batch_(micro_batch) {
  if (ranks::count() > 1) sharing_.emplace(optimizer);
}

TensorMap Trainer::run(const TensorMap& batch, int64_t samples) {
  const ranks::Share own = ranks::share(samples);
  // All ranks run the same number of parts, and these are as equal as can be, for batch norm's
  // sake.
  const int64_t at_once = micro_batch_ > 0 ? micro_batch_ * ranks::count() : samples;
  const int64_t parts = (samples + at_once - 1) / at_once;
  TensorMap results;
  for (int64_t i = 0; i < parts; ++i) {
    const auto [first, count] = ranks::share(own.count, i, parts);
    params_.first_sample = own.first + first;
    if (sharing_) params_.sharing = count > 0 ? Sharing::all_ranks : Sharing::standing_in;
    TensorMap values = loss_(rows_of(batch, {first, std::max<int64_t>(count, 1)}));
    require(values.contains("loss"), "trainer: the loss function gave no \"loss\"");
    for (auto& [name, value] : values) {
      if (count < samples) value = widen(value) * (static_cast<double>(count) / samples);
      results[name] = i == 0 ? value.detach() : results.at(name) + value.detach();
    }
    const bool is_last = i + 1 == parts;
    sharing_&& is_last ? sharing_->backward_and_sum(values.at("loss"))
                       : backward(values.at("loss"));
  }
  params_.first_sample = 0;
  params_.sharing = Sharing::this_rank;
  if (sharing_) sum_over_ranks(results);
  results["gradient_norm"] = optimizer_.update();
  return results;
}

TensorMap Trainer::step(const TensorMap& batch, double rate, int64_t samples) {
  require(!batch.empty(), "trainer: the batch holds no tensors");
  const bool is_whole = samples == 0;
  if (is_whole) samples = batch.begin()->second.size(0);
  const ranks::Share own = samples_to_load(samples);
  for (const auto& [name, tensor] : batch) {
    const int64_t expected = is_whole ? samples : own.count;
    require(tensor.size(0) == expected, "trainer: '{}' has {} samples, not {}", name,
            tensor.size(0), expected);
  }
  if (unread_.size() >= max_unread_steps) read_results();
  params_.training = true;
  params_.set_step(optimizer_.steps);
  optimizer_.begin_step(rate);

  StepFunction& captured = captured_[samples];
  const bool is_new = !captured;
  if (is_new) {
    captured = capture(params_.device(), [this, samples, first = true](const TensorMap& b) mutable {
      TensorMap results = run(b, samples);
      // NCCL needs every rank to replay a graph, or none.
      if (std::exchange(first, false)) may_vary(ranks::any(stays_eager()));
      return results;
    });
  }
  unread_.push_back(captured(is_whole ? rows_of(batch, own) : batch));
  if (Runtime& runtime = params_.device().runtime(); is_new && sharing_) {
    runtime.restore_tuning(ranks::from_leader(runtime.tuning()));
  }
  return unread_.back();
}

void Trainer::fit(const Plan& plan) {
  require(plan.steps > 0 || plan.seconds > 0, "trainer: the plan needs steps or seconds");
  StepBudget budget(plan.seconds);
  bool settled = plan.steps > 0;
  for (int64_t steps = settled ? plan.steps : optimizer_.steps + 1000; optimizer_.steps < steps;) {
    const int64_t index = optimizer_.steps;
    step(plan.batch(index), plan.rate(index, steps), plan.samples ? plan.samples(index) : 0);
    if (!settled) {
      params_.device().runtime().synchronize();
      steps = std::stoll(ranks::from_leader(std::to_string(budget.estimate(optimizer_.steps))));
      settled = ranks::any(budget.settled()) || steps == optimizer_.steps;
    }
    if (ranks::any(plan.after_step && !plan.after_step(optimizer_.steps, steps, settled))) return;
  }
}

void Trainer::read_results() {
  for (const TensorMap& results : std::exchange(unread_, {})) {
    std::map<std::string, double> values;
    std::string not_finite;
    for (const auto& [name, value] : results) {
      values[name] = value.item();
      if (!std::isfinite(values[name])) not_finite += (not_finite.empty() ? "" : ", ") + name;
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
