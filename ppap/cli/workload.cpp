#include "ppap/cli/workload.h"

#include <utility>

#include "nn/trainer.h"
#include "ppap/pose/batches.h"
#include "ppap/pose/model_file.h"

namespace ppap::cli {
namespace {

using namespace pose;
using Measure = std::function<void(const Workload::Built&)>;

/// AP-10K's keypoints, with a byte for each of the tokens that CLIP's vocabulary gives them. Random
/// towers read bytes, so the text tower then has the work that it has with real weights.
std::vector<std::string> short_names() {
  return {"le", "re",  "n",  "N",  "tr",  "ls", "lE", "lfp", "rs",
          "rE", "rfp", "lh", "lk", "lbp", "rh", "rk", "rbp"};
}

TensorMap random_batch(int count, int keypoints, const CropConfig& crop) {
  const Tensor places = uniform({count, keypoints, 2}, 1);
  return {{"images", cast(uniform({count, crop.size, crop.size, 3}, 2) * 256.0, DType::u8)},
          {"points", places * crop.size},
          {"centres", places * (crop.heatmap_size - 1)},
          {"weights", full({count, keypoints}, 1)}};
}

void run_training(Params& params, const Clip& clip, const Recipe& recipe, const Measure& measure) {
  const Learner learner(params.root(), clip, recipe, short_names());
  Optimizer optimizer(params, recipe.optimizer());
  Trainer trainer(
      params, optimizer, [&](const TensorMap& batch) { return learner.loss(batch); },
      recipe.micro_batch);
  const TensorMap batch =
      random_batch(recipe.batch, short_names().size(), learner.network().crop());
  const double first_rate = recipe.learning_rate * Schedule().warmup_start;
  measure({params, recipe.batch, [&] { trainer.step(batch, first_rate); }});
  const Trainer::Report report = trainer.report();
  require(report.skipped == 0, "steps were skipped, as {} was not finite", report.skipped_for);
}

void run_inference(Params& params, const Clip& clip, const Recipe& recipe, bool int8,
                   const Measure& measure) {
  const Skeleton skeleton{.names = short_names(), .mirror = false};
  const Network network(params.root().frozen(), clip, recipe.model, skeleton.size());
  const Shape prompts{skeleton.size(), recipe.model.template_count(), clip.config.embedding};
  const Predictor predictor(network, normal(prompts, 3), skeleton, {.int8 = int8});
  const Tensor crops = random_batch(recipe.batch, skeleton.size(), network.crop()).at("images");
  const std::vector frames(recipe.batch, Frame{.side = 1});
  // As in Predictor::predict, a batch is decoded while a GPU works on the next.
  std::function<void()> end_batch = [] {};
  measure({params, recipe.batch,
           [&] { std::exchange(end_batch, predictor.begin_poses(crops, frames))(); }});
}

}  // namespace

void Workload::add_options(Command command) {
  command.option("--recipe", recipe, "A YAML file, or one of " + join(recipe_names()));
  command.option("--mode", mode, "train or infer").one_of({"train", "infer"});
  command.option("--batch", batch, "Samples in a step; 0 takes the recipe's").range(0, 65536);
  command.option("--set", assignments, "key=value: change one key of the recipe");
  command.allow_int8();
}

void Workload::run(const Common& common, const Measure& measure) const {
  require_input(mode == "infer" || !common.int8(), "--precision int8 needs --mode infer");
  Recipe chosen = Recipe::load(recipe, assignments);
  chosen.clip = "random";
  if (batch > 0) chosen.batch = batch;
  const Clip clip = chosen.open_clip();
  const auto [device, dtype] = common.compute();
  Params params(device, dtype, chosen.seed);
  if (mode == "train") return run_training(params, clip, chosen, measure);
  run_inference(params, clip, chosen, common.int8(), measure);
}

}  // namespace ppap::cli
