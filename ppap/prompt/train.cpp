#include "ppap/prompt/train.h"

#include "data/image_cache.h"
#include "data/loader.h"
#include "nn/trainer.h"
#include "ppap/clip/pictures.h"
#include "ppap/common/progress.h"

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

}  // namespace

Effort train(Params& params, const Classifier& model, const Classes& classes,
             const std::vector<LabelledImage>& pictures, double seconds,
             const std::function<void(const EpochReport&)>& after_epoch) {
  const double started = now();
  const Recipe& recipe = model.recipe();
  Batches batches(model, pictures);
  const int64_t per_epoch = batches.steps_per_epoch();
  Optimizer optimizer(params,
                      {.rule = OptimizerOptions::Rule::sgd, .weight_decay = recipe.weight_decay});
  Trainer trainer(params, optimizer,
                  [&](const TensorMap& batch) { return model.loss(classes, batch); });

  Plan plan{.steps = seconds > 0 ? 0 : recipe.epochs * per_epoch, .seconds = seconds};
  Loader<TensorMap> loader(std::ref(batches), 0, seconds > 0 ? INT64_MAX : plan.steps,
                           loader_threads(params.device()));
  Progress progress("training", plan.steps);
  Effort effort;
  const int64_t samples =
      std::min<int64_t>(recipe.batch, pictures.size());  // short ones are dropped
  plan.samples = [&](int64_t) { return samples; };
  plan.batch = [&](int64_t) { return loader.next(); };
  plan.rate = [&](int64_t step, int64_t steps) { return recipe.rate(step, steps); };
  plan.after_step = [&](int64_t done, int64_t steps, bool) {
    effort.steps = done;
    progress.set_total(steps);
    progress.update(done);
    if (done % per_epoch != 0 && done != steps) return true;
    Trainer::Report report = trainer.report();
    require(!report.means.empty(),
            "every step of an epoch had a {} that was not finite; lower "
            "learning_rate",
            report.skipped_for);
    if (report.skipped > 0) {
      say("warning: skipped {} steps whose {} was not finite", report.skipped, report.skipped_for);
    }
    progress.update(done, fmt::format("loss {:.3f}", report.means["loss"]));
    after_epoch({(done + per_epoch - 1) / per_epoch, done, recipe.rate(done - 1, steps),
                 report.means["loss"], report.means["accuracy"]});
    return true;
  };
  trainer.fit(plan);
  effort.pictures = effort.steps * samples;
  effort.seconds = now() - started;
  return effort;
}

}  // namespace ppap::prompt
