// ppap train
#include "ppap/cli/train.h"

#include "autograd/table/peaks.h"
#include "ppap/cli/scores.h"
#include "ppap/pose/fine_tune.h"
#include "ppap/pose/sizing.h"
#include "ppap/report/report.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

using namespace pose;

PoseData read_checked(const RunSettings& settings) {
  PoseData data = read_for_training(settings.data, settings.train_split, settings.val_split,
                                    {.skeleton_file = settings.skeleton});
  report_findings(data.findings);
  const PoseSet& train = data.splits[0];
  require_input(!train.usable().empty(), "{}: has no labelled animal to train on", settings.data);
  say("data: {} animals to train on and {} to validate, {} keypoints", train.usable().size(),
      data.splits[1].usable().size(), train.skeleton.size());
  return data;
}

void fit_recipe(Recipe& recipe, int animals, double seconds, const Compute& compute) {
  if (recipe.open_keys.empty() || !recipe.towers.image.is_vit()) return;
  const double own_peak = table::peak_flops(compute.device, compute.dtype);
  const double peak = ranks::count() * std::stod(ranks::from_leader(std::to_string(own_peak)));
  say_line(fit_to_means(recipe, {animals, seconds, peak, !compute.device.is_cpu()}));
}

/// From the predictions that scored the run. The model is saved by now, so a fault only warns.
void report_run(const RunFolder& folder, const PoseSet& val, const Outcome& outcome,
                const Compute& compute) {
  if (!ranks::is_leader()) return;
  const fs::path page = folder.path() / "report.html";
  try {
    const Model model(SavedModel::open(folder.model()), compute.device, compute.dtype);
    report::write_report(page, val, {{folder.model(), *model, outcome.evaluation}});
    say("report: {}", page.string());
  } catch (const Error& error) {
    say("warning: no report: {}", error.what());
  }
}

Outcome resume_run(const fs::path& path, Common common, double started) {
  RunFolder folder = RunFolder::open(pose_run, path);
  const auto settings = read_yaml<RunSettings>(folder.settings());
  const auto recipe = read_yaml<Recipe>(folder.recipe());
  if (common.device.empty()) common.device = settings.device;
  if (common.precision.empty()) common.precision = settings.precision;
  const auto [device, dtype] = common.compute();
  const PoseData data = read_checked(settings);
  Outcome outcome;
  if (folder.finished()) {
    say("{} has already finished; scoring its model", path.string());
    const int64_t steps = recipe.length(data.splits[0].usable().size());
    const Model model(SavedModel::open(path), device, dtype, {}, recipe.seed);
    outcome = {steps, steps, model->evaluate(data.splits[1])};
  } else {
    outcome = Training(recipe, data.splits[0], data.splits[1], device, dtype)
                  .run(folder, started, settings.seconds);
  }
  report_run(folder, data.splits[1], outcome, {device, dtype});
  return outcome;
}

void add_train(Command ppap) {
  struct Arguments {
    fs::path out, resume, init;
    RunSettings run;
    std::string recipe = "default", clip;
    std::vector<std::string> assignments;
    int epochs = 0, batch = 0;
    uint64_t seed = 0;
  };
  const Command train = ppap.add("train", "Train a pose model on labelled pictures");
  auto& in = train.keep<Arguments>();
  const Option resume =
      train.option("--resume", in.resume, "Carry on the stopped run in this folder");
  // A resumed run follows what it saved.
  const auto option = [&](const char* name, auto& field, const std::string& help) {
    return train.option(name, field, help).excludes(resume);
  };
  option("--data", in.run.data, "A data set's folder, or one annotation file");
  option("--out", in.out, "A new folder for the run");
  const Option named =
      option("--recipe", in.recipe, "A YAML file, or one of " + join(recipe_names()));
  option("--clip", in.clip, "A Hugging Face id, a folder, a checkpoint, or random");
  option("--init", in.init, "Fine-tune this model, whose keypoints may be others");
  const Option epochs = option("--epochs", in.epochs, "Fit the schedule to so many epochs");
  epochs.range(1, 1e6);
  train.duration("--time", in.run.seconds, "Fit the whole command into this time, such as 30m")
      .excludes(epochs)
      .excludes(resume);
  option("--batch", in.batch, "Animals in each step").range(1, 65536);
  const Option seed = option("--seed", in.seed, "For the first weights, the order and the noise");
  option("--set", in.assignments, "key=value: change one key of the recipe");
  option("--train-split", in.run.train_split, "Such as train-split2 or ak_P3_fish/train");
  option("--val-split", in.run.val_split, "Such as val-split2 or ak_P3_bird/test");
  option("--skeleton", in.run.skeleton, "A file that overrides names, prompts, pairs and sigmas");

  train.allow_ranks();
  train.run([&in, resume, seed, named](const Common& common) {
    const double started = now();
    Outcome outcome;
    if (resume.given()) {
      outcome = resume_run(in.resume, common, started);
    } else {
      require_input(!in.run.data.empty() && !in.out.empty(),
                    "train needs --data and --out, or --resume");
      Recipe recipe = in.init.empty() ? Recipe::load(in.recipe, in.assignments)
                                      : recipe_for_init(in.init, named.given() ? in.recipe : "",
                                                        in.assignments);
      if (!in.clip.empty()) recipe.clip = in.clip;
      if (in.batch > 0) recipe.set(fmt::format("batch={}", in.batch));
      if (seed.given()) recipe.seed = in.seed;
      outcome = start_run(in.out, recipe, in.run, in.epochs, common.compute(), started);
    }
    Json result = scores_json(outcome.evaluation.scores);
    result.set("steps", outcome.steps).set("resumed_step", outcome.resumed_step);
    common.print(result, scores_text(outcome.evaluation.scores));
  });
}

const Registration registration(10, add_train);

}  // namespace

Outcome start_run(const fs::path& out, Recipe recipe, RunSettings settings, int epochs,
                  const Compute& compute, double started) {
  RunFolder::check_free(pose_run, out);
  const PoseData data = read_checked(settings);
  const int animals = data.splits[0].usable().size();
  recipe.fix_warmup(animals);
  if (epochs > 0) recipe.set(fmt::format("epochs={}", epochs));
  if (epochs > 0 || settings.seconds > 0) recipe.steps = 0;
  Training training(
      recipe, data.splits[0], data.splits[1], compute.device, compute.dtype,
      [&](Recipe& opened) { fit_recipe(opened, animals, settings.seconds, compute); });
  training.start_from_init();

  settings.data = fs::absolute(settings.data);
  if (!settings.skeleton.empty()) settings.skeleton = fs::absolute(settings.skeleton);
  settings.device = compute.device.is_cpu() ? "cpu" : "cuda";  // any card may resume it
  settings.precision = name_of(compute.dtype);
  RunFolder folder =
      RunFolder::create(pose_run, out, to_yaml(training.recipe()), to_yaml(settings));
  if (data.held_out && ranks::is_leader()) {
    PoseSet held = data.splits[1];
    for (PoseImage& image : held.images) image.name = fs::absolute(image.path);  // the run may move
    write_coco(out / "held-out.json", held);
  }
  Outcome outcome = training.run(folder, started, settings.seconds);
  report_run(folder, data.splits[1], outcome, compute);
  say("saved {} after {}", folder.model().string(), format_duration(now() - started));
  return outcome;
}

}  // namespace ppap::cli
