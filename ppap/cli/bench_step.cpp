// ppap bench step
#include <sys/resource.h>

#include "nn/trainer.h"
#include "ppap/cli/command.h"
#include "ppap/pose/batches.h"
#include "ppap/pose/model_file.h"

namespace ppap::cli {
namespace {

using namespace pose;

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

struct Rounds {
  int warmup = 2, steps = 5;

  /// Seconds a step, after the warm-up.
  double time(Device device, const std::function<void()>& step) const {
    for (int i = 0; i < warmup; ++i) step();
    device.runtime().synchronize();
    const double started = now();
    for (int i = 0; i < steps; ++i) step();
    device.runtime().synchronize();
    return (now() - started) / steps;
  }
};

double time_training(Params& params, const Clip& clip, const Recipe& recipe, const Rounds& rounds) {
  const Learner learner(params.root(), clip, recipe, short_names());
  Optimizer optimizer(params, recipe.optimizer());
  Trainer trainer(
      params, optimizer, [&](const TensorMap& batch) { return learner.loss(batch); },
      recipe.micro_batch);
  const TensorMap batch =
      random_batch(recipe.batch, short_names().size(), learner.network().crop());
  // At the rate that training starts with.
  const double seconds = rounds.time(params.device(), [&] {
    trainer.step(batch, recipe.learning_rate * Schedule().warmup_start);
  });
  const Trainer::Report report = trainer.report();
  require(report.skipped == 0, "steps were skipped, as {} was not finite", report.skipped_for);
  return seconds;
}

/// From crops to keypoints, in one pass without the flip test.
double time_inference(Params& params, const Clip& clip, const Recipe& recipe,
                      const Rounds& rounds) {
  const Skeleton skeleton{.names = short_names(), .mirror = false};
  const Network network(params.root().frozen(), clip, recipe.model, skeleton.size());
  const Shape prompts{skeleton.size(), recipe.model.template_count(), clip.config.embedding};
  const Predictor predictor(network, normal(prompts, 3), skeleton);
  const Tensor crops = random_batch(recipe.batch, skeleton.size(), network.crop()).at("images");
  const std::vector frames(recipe.batch, Frame{.side = 1});
  return rounds.time(params.device(), [&] { predictor.poses(crops, frames); });
}

/// On the CPU, of the whole process.
double peak_mebibytes(Device device) {
  if (!device.is_cpu()) return device.runtime().memory_use().peak / 1048576.0;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024.0;
}

void add_bench_step(Command ppap) {
  struct Arguments {
    std::string recipe = "default", mode = "train";
    std::vector<std::string> assignments;
    int batch = 0;
    Rounds rounds;
  };
  const Command step = ppap.add("bench", "Measure speed")
                           .add("step", "Time a pose model's steps, with random weights");
  auto& in = step.keep<Arguments>();
  step.option("--recipe", in.recipe, "A YAML file, or one of " + join(recipe_names()));
  step.option("--mode", in.mode, "train or infer").one_of({"train", "infer"});
  step.option("--batch", in.batch, "By default the recipe's").range(1, 65536);
  step.option("--steps", in.rounds.steps, "Steps to time").range(1, 1e9);
  step.option("--warmup", in.rounds.warmup, "Steps to run first, untimed").range(0, 1e9);
  step.option("--set", in.assignments, "key=value: change one key of the recipe");

  step.allow_ranks();
  step.run([&in](const Common& common) {
    Recipe recipe = Recipe::load(in.recipe, in.assignments);
    recipe.clip = "random";
    if (in.batch > 0) recipe.batch = in.batch;
    const Clip clip = recipe.open_clip();
    const auto [device, dtype] = common.compute();
    Params params(device, dtype, recipe.seed);
    const auto time = in.mode == "train" ? time_training : time_inference;
    const double seconds = time(params, clip, recipe, in.rounds);
    const double rate = recipe.batch / seconds, memory = peak_mebibytes(device);
    common.print(
        Json::object({{"images_per_second", rate},
                      {"seconds_per_step", seconds},
                      {"peak_memory_mib", memory},
                      {"batch", recipe.batch},
                      {"device", device.str()},
                      {"precision", name_of(dtype)}}),
        fmt::format("{} {}, batch {}: {:.2f} images/s, {:.1f} ms a step, peak {:.0f} MiB\n",
                    in.recipe, in.mode, recipe.batch, rate, 1000 * seconds, memory));
  });
}

const Registration registration(70, add_bench_step);

}  // namespace
}  // namespace ppap::cli
