#include "ppap/prompt/train.h"

#include "data/image_cache.h"
#include "data/loader.h"
#include "nn/trainer.h"
#include "ppap/clip/pictures.h"
#include "ppap/common/digest.h"
#include "ppap/common/progress.h"
#include "ppap/common/stop_signals.h"

namespace ppap::prompt {
namespace {

/// This rank's share of each step's batch: a function of the step alone.
class Batches {
 public:
  Batches(const Classifier& model, const std::vector<LabelledImage>& pictures)
      : recipe_(model.recipe()),
        pictures_(pictures),
        size_(model.image_tower().size()),
        order_{static_cast<int>(pictures.size()), recipe_.batch, recipe_.seed,
               BatchOrder::Tail::drop} {
    if (recipe_.depth > 0 || recipe_.views == 0 || recipe_.views > recipe_.epochs) return;
    // Without image prompts, a view's feature never changes.
    const int samples = order_.samples;
    std::vector<Tensor> features;
    for_each_batch(
        "encoding", int64_t{recipe_.views} * samples, size_, model.device(),
        [&](int64_t i) { return view(i % samples, i / samples); },
        [&](int64_t, const Tensor& views) {
          features.push_back(to_device(model.image_features(views, {}), Device::cpu()));
        });
    features_ = concat(features, 0);
  }

  int steps_per_epoch() const { return order_.steps_per_epoch(); }

  TensorMap operator()(int64_t step) {
    const std::vector<BatchOrder::Draw> whole = order_(step);
    const ranks::Share share = samples_to_load(std::ssize(whole));
    const auto draws = std::span(whole).subspan(share.first, share.count);
    const int turn = recipe_.views > 0 ? draws[0].epoch % recipe_.views : draws[0].epoch;
    std::vector<int> labels, rows;
    for (const BatchOrder::Draw& draw : draws) {
      labels.push_back(pictures_[draw.sample].label);
      if (features_) rows.push_back(turn * order_.samples + draw.sample);
    }
    TensorMap batch{{"labels", tensor_of(labels)}};
    if (features_) {
      batch["features"] = gather(features_, tensor_of(rows));
    } else {
      batch["pictures"] = stack_pictures(std::ssize(draws), size_,
                                         [&](int64_t i) { return view(draws[i].sample, turn); });
    }
    return batch;
  }

 private:
  Image view(int sample, int turn) {
    constexpr uint32_t purpose = 0x76696577;  // keeps these draws apart from others of the seed
    Rng rng(recipe_.seed, purpose, turn, sample);
    return random_crop(*cache_.get(pictures_[sample].path), size_, rng);
  }

  const Recipe& recipe_;
  const std::vector<LabelledImage>& pictures_;
  int size_;
  BatchOrder order_;
  ImageCache cache_{size_t{1} << 30, Orientation::as_stored};
  Tensor features_;  // [views samples, E], if they are kept
};

std::string hash_labels(const std::vector<LabelledImage>& pictures) {
  Digest digest;
  for (const auto& [path, label] : pictures) {
    digest.add(fmt::format("{} {}", path.filename().string(), label));
  }
  return digest.text();
}

/// The means since the last report. False if a step was skipped.
bool collect(Trainer& trainer, std::map<std::string, double>& means) {
  const Trainer::Report report = trainer.report();
  require(!report.means.empty(),
          "every step of an epoch had a {} that was not finite; lower learning_rate",
          report.skipped_for);
  if (report.skipped > 0) {
    say("warning: skipped {} steps whose {} was not finite", report.skipped, report.skipped_for);
  }
  means = report.means;
  return report.skipped == 0;
}

}  // namespace

Effort train(Params& params, const Classifier& model, const Classes& classes,
             const std::vector<LabelledImage>& pictures, double seconds,
             const std::string& clip_hash, RunFolder& folder) {
  const StopSignals signals;
  const Recipe& recipe = model.recipe();
  Optimizer optimizer(params,
                      {.rule = OptimizerOptions::Rule::sgd, .weight_decay = recipe.weight_decay});
  RunState state{.clip_hash = clip_hash, .data_hash = hash_labels(pictures)};
  if (const auto saved = folder.open_checkpoint()) {
    params.load(saved->restore(optimizer, state), "prompt");
  }
  folder.restart_log(state.log_bytes);
  const int64_t first = state.step;
  const double origin = now() - state.seconds;

  Batches batches(model, pictures);
  const int64_t per_epoch = batches.steps_per_epoch();
  if (seconds == 0) state.steps = recipe.epochs * per_epoch;
  Trainer trainer(params, optimizer,
                  [&](const TensorMap& batch) { return model.loss(classes, batch); });
  Loader<TensorMap> loader(std::ref(batches), first, state.steps > 0 ? state.steps : INT64_MAX,
                           loader_threads(params.device()));
  Progress progress("training", state.steps, "steps", first);
  const auto save = [&] { folder.save_checkpoint(params.state("prompt"), optimizer, state); };
  // Short batches are dropped.
  const int64_t samples = std::min<int64_t>(recipe.batch, std::ssize(pictures));
  bool healthy = true;

  Plan plan{.steps = state.steps, .seconds = std::max(1e-3, seconds - state.seconds)};
  plan.samples = [&](int64_t) { return samples; };
  plan.batch = [&](int64_t) {
    try {
      return loader.next();
    } catch (const InputError& error) {
      if (state.step > 0) save();
      reject("{}; put it back, and {}", error.what(), folder.how_to_resume());
    }
  };
  plan.rate = [&](int64_t step, int64_t steps) { return recipe.rate(step, steps); };
  plan.after_step = [&](int64_t done, int64_t steps, bool settled) {
    state.step = done;
    state.seconds = now() - origin;
    if (settled) state.steps = steps;
    progress.set_total(steps);
    progress.update(done);
    if (done % per_epoch == 0 || done == steps) {
      std::map<std::string, double> row;
      healthy = collect(trainer, row);
      progress.update(done, fmt::format("loss {:.3f}", row["loss"]));
      row.insert({{"epoch", std::ceil(1.0 * done / per_epoch)},
                  {"step", done},
                  {"learning_rate", recipe.rate(done - 1, steps)}});
      state.log_bytes = folder.log(row);
    }
    if (healthy && done < steps && folder.checkpoint_is_due(state)) save();
    return !StopSignals::received;
  };
  trainer.fit(plan);
  if (state.step != state.steps) {
    if (healthy) save();
    ranks::from_leader("");  // a rank that fails ends them all, so wait for the save
    fail("stopped at step {}; {}", state.step, folder.how_to_resume());
  }
  return {state.steps, first, state.steps * samples / (now() - origin)};
}

}  // namespace ppap::prompt
