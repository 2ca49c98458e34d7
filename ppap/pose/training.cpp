#include "ppap/pose/training.h"

#include <algorithm>
#include <utility>

#include "ppap/common/digest.h"
#include "ppap/common/progress.h"
#include "ppap/common/stop_signals.h"
#include "ppap/pose/fine_tune.h"

namespace ppap::pose {
namespace {

constexpr double log_interval = 30;  // seconds

/// Of the keypoints' names and the labels of `instances`.
std::string hash_labels(const PoseSet& set, const std::vector<int>& instances) {
  Digest digest;
  digest.add(join(set.skeleton.names));
  for (const int instance : instances) {
    for (const Keypoint& point : set.instances[instance].pose) {
      digest.add(point.labelled() ? fmt::format("{:.2f},{:.2f}", point.x, point.y) : "");
    }
  }
  return digest.text();
}

}  // namespace

void RunSettings::bind(Settings& settings) {
  settings.bind("data", data);
  settings.bind("train_split", train_split);
  settings.bind("val_split", val_split);
  settings.bind("skeleton", skeleton);
  settings.bind("device", device);
  settings.bind("precision", precision);
  settings.bind("seconds", seconds).range(0);
}

/// The steps of one sitting, and what happens between them.
class Training::Loop {
 public:
  Loop(Training& training, RunFolder& folder, double started, double budget)
      : training_(training),
        state_(training.state_),
        recipe_(training.recipe_),
        folder_(folder),
        schedule_(recipe_.schedule()),
        epoch_steps_(training.batches_.order.steps_per_epoch()),
        origin_(started - state_.seconds),
        budget_(budget),
        trainer_(
            training.params_, training.optimizer_,
            [&training](const TensorMap& batch) { return training.learner_.loss(batch); },
            recipe_.micro_batch),
        progress_("train", state_.steps, "steps", state_.step) {}

  void run() {
    Loader<TensorMap> loader([&](int64_t step) { return training_.batches_(step); }, state_.step,
                             state_.steps > 0 ? state_.steps : INT64_MAX,
                             loader_threads(training_.params_.device()));
    trainer_.fit({
        .steps = state_.steps,
        .seconds = state_.steps > 0 ? 0 : seconds_to_compute(),
        .batch = [&](int64_t) { return next_batch(loader); },
        .rate = [&](int64_t step,
                    int64_t steps) { return rate_ = schedule_(step, planned(steps, step + 1)); },
        .after_step = [&](int64_t done, int64_t steps,
                          bool settled) { return after_step(done, steps, settled); },
        .samples = [&](int64_t step) { return std::ssize(training_.batches_.order(step)); },
    });
    if (state_.step == state_.steps) return;
    save_checkpoint();
    ranks::from_leader("");  // a rank that fails ends them all, so wait for the save
    fail("stopped at step {}; {}", state_.step, folder_.how_to_resume());
  }

 private:
  /// A picture that has gone since the data were checked ends the run, but costs no work.
  TensorMap next_batch(Loader<TensorMap>& loader) {
    try {
      return loader.next();
    } catch (const InputError& error) {
      if (state_.step > 0) save_checkpoint();
      reject("{}; put it back, and {}", error.what(), folder_.how_to_resume());
    }
  }

  double elapsed() const { return now() - origin_; }

  /// What is left of the budget once files are allowed for: about ten checkpoints of 12 bytes a
  /// weight and a model of 4, at the speed of an ordinary SSD.
  double seconds_to_compute() const {
    const double left = budget_ - elapsed();
    const double seconds_a_byte = training_.params_.trainable_count() / 1e9;
    const double writing = std::min(120 * seconds_a_byte, RunFolder::checkpoint_share * left);
    return std::max(1e-3, left - writing - 4 * seconds_a_byte);
  }

  /// The run's length. Under a time budget, `affordable` steps would fill it, and validation takes
  /// its share of them: a forward pass costs about a third of a training sample.
  int64_t planned(int64_t affordable, int64_t least) const {
    if (state_.steps > 0) return state_.steps;
    const double passes = validation_animals_ * (recipe_.model.flip_test ? 2.0 : 1.0);
    const double validation =
        passes / 3 / std::min(recipe_.batch, training_.batches_.order.samples);
    const double period = static_cast<double>(recipe_.validate_every) * epoch_steps_;
    const double steps = (affordable - validation) / (1 + (period > 0 ? validation / period : 0));
    return std::max(least, static_cast<int64_t>(steps));
  }

  bool after_step(int64_t done, int64_t steps, bool settled) {
    state_.step = done;
    if (settled && state_.steps == 0) settle(planned(steps, done));
    const bool last = done == state_.steps, epoch_ends = done % epoch_steps_ == 0;
    const bool validates = !last && epoch_ends && validation_animals_ > 0 &&
                           recipe_.validate_every > 0 &&
                           done / epoch_steps_ % recipe_.validate_every == 0;
    if (last || epoch_ends || now() - logged_at_ >= log_interval) log(validates);
    state_.seconds = elapsed();
    if (!last && folder_.checkpoint_is_due(state_)) save_checkpoint();
    progress_.update(done);
    return !last && !StopSignals::received;
  }

  void settle(int64_t steps) {
    state_.steps = recipe_.steps = steps;
    folder_.save_recipe(to_yaml(recipe_));
    progress_.set_total(steps);
    say("the time allows {} steps ({:.1f} epochs)", steps, 1.0 * steps / epoch_steps_);
  }

  /// Adds what the trainer has seen to the next row. False if it skipped a step.
  bool collect() {
    const Trainer::Report report = trainer_.report();
    for (const auto& [name, mean] : report.means) sums_[name] += mean * report.steps;
    summed_ += report.steps;
    skipped_ += report.skipped;
    if (report.skipped > 0) {
      say("warning: skipped {} step(s) before step {}, as {} was not finite", report.skipped,
          state_.step, report.skipped_for);
    }
    if (report.steps + report.skipped > 0) healthy_ = report.skipped == 0;
    return healthy_;
  }

  void log(bool validates) {
    collect();
    std::map<std::string, double> row = std::exchange(sums_, {});
    for (auto& [name, sum] : row) sum /= summed_;
    if (row.contains("loss"))
      progress_.update(state_.step, fmt::format("loss {:.3g}", row["loss"]));
    if (validates) {
      const Scores scores = training_.validate().scores;
      say("epoch {}: AP {:.3f}, PCK {:.3f}", state_.step / epoch_steps_, scores.ap, scores.pck);
      row.insert({{"AP", scores.ap}, {"PCK", scores.pck}});
      if (recipe_.keep_best && (state_.best_step == 0 || scores.ap >= state_.best_ap)) {
        training_.save(folder_);
        state_.best_step = state_.step;
        state_.best_ap = scores.ap;
      }
    }
    row.insert({{"step", state_.step},
                {"epoch", 1.0 * state_.step / epoch_steps_},
                {"seconds", elapsed()},
                {"rate", rate_},
                {"skipped", skipped_}});
    summed_ = skipped_ = 0;
    state_.log_bytes = folder_.log(row);
    logged_at_ = now();
  }

  /// Not while steps are being skipped, as that would replace the last good one.
  void save_checkpoint() {
    if (collect())
      folder_.save_checkpoint(training_.learner_.state(), training_.optimizer_, state_);
  }

  Training& training_;
  RunState& state_;
  Recipe& recipe_;
  RunFolder& folder_;
  Schedule schedule_;
  int epoch_steps_, validation_animals_ = training_.val_.usable().size();
  double origin_, budget_, rate_ = 0, logged_at_ = now();
  std::map<std::string, double> sums_;  // over the steps since the last row
  int64_t summed_ = 0, skipped_ = 0;
  bool healthy_ = true;
  Trainer trainer_;
  Progress progress_;
};

Training::Training(const Recipe& recipe, const PoseSet& train, const PoseSet& val, Device device,
                   DType dtype, const Recipe::Adjust& adjust)
    : recipe_(recipe),
      train_(train),
      val_(val),
      clip_(recipe_.open_clip(adjust)),
      params_(device, dtype, recipe.seed),
      learner_(params_.root(), clip_, recipe_, train.skeleton.prompts),
      optimizer_(params_, recipe_.optimizer()),
      batches_(train, recipe_, learner_.network().crop()),
      state_{.clip_hash = clip_.hash, .data_hash = hash_labels(train, batches_.instances)} {
  clip_.weights = {};  // unmaps the file
}

void Training::start_from_init() {
  if (!std::exchange(awaits_init_, false)) return;
  for (const std::string& line : start_from_model(learner_, recipe_, train_.skeleton, clip_.hash)) {
    say_line(line);
  }
}

Predictor::Evaluation Training::validate() const {
  return Predictor(learner_.network(), learner_.encodings(), train_.skeleton).evaluate(val_);
}

void Training::save(const RunFolder& folder) const {
  if (ranks::is_leader())
    save_model(folder.model(), learner_, recipe_, train_.skeleton, clip_.hash);
}

Outcome Training::run(RunFolder& folder, double started, double budget) {
  const StopSignals signals;
  if (const auto saved = folder.open_checkpoint()) {
    learner_.load(saved->restore(optimizer_, state_));
  } else {
    start_from_init();
  }
  const int64_t resumed_step = state_.step;
  const double earlier_seconds = state_.seconds;
  if (state_.steps == 0)
    state_.steps = budget > 0 ? recipe_.steps : recipe_.length(batches_.order.samples);
  folder.restart_log(state_.log_bytes);

  const auto epochs = [&] { return 1.0 * state_.steps / batches_.order.steps_per_epoch(); };
  say("training {:.2f} M weights at batch {} for {}{}", params_.trainable_count() / 1e6,
      recipe_.batch,
      state_.steps > 0 ? fmt::format("{} steps ({:.1f} epochs)", state_.steps, epochs())
                       : format_duration(budget),
      resumed_step > 0 ? fmt::format(", from step {}", resumed_step) : "");
  if (recipe_.micro_batch > 0 && recipe_.micro_batch * ranks::count() < recipe_.batch) {
    say("each batch runs in parts, so batch norm sees {} samples at a time",
        recipe_.micro_batch * ranks::count());
  }
  Loop(*this, folder, started, budget).run();

  // Saved before it is scored, so that a fault in validation loses nothing.
  if (state_.best_step == 0) save(folder);
  Predictor::Evaluation evaluation = validate();
  const Scores& scores = evaluation.scores;
  folder.log({{"step", state_.step},
              {"epoch", epochs()},
              {"seconds", earlier_seconds + now() - started},
              {"AP", scores.ap},
              {"PCK", scores.pck}});
  if (state_.best_step > 0 && scores.ap >= state_.best_ap) {
    save(folder);
  } else if (state_.best_step > 0) {
    say("keeping the model of step {}, which scored best", state_.best_step);
    const Model best(SavedModel::open(folder.model()), params_.device(), params_.dtype(), {},
                     recipe_.seed);
    evaluation = best->evaluate(val_);
  }
  folder.finish(Json::object({{"steps", state_.steps},
                              {"AP", scores.ap},
                              {"PCK", scores.pck},
                              {"instances", scores.instances}}));
  return {state_.steps, resumed_step, evaluation};
}

}  // namespace ppap::pose
