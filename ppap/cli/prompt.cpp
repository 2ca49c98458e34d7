// ppap prompt train | eval | predict
#include <algorithm>

#include "ppap/cli/classification.h"
#include "ppap/cli/scores.h"
#include "ppap/prompt/evaluate.h"
#include "ppap/prompt/model_file.h"
#include "ppap/prompt/train.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

using namespace prompt;

struct Arguments {
  ClipFlags clip, own_clip{""};
  std::string method;
  fs::path data, out, resume, model;
  std::vector<fs::path> data_sets, images;
  std::vector<std::string> settings, labels;
  std::map<std::string, std::string> keys;  // recipe keys that have flags of their own
  double seconds = 0;
};

/// What a run needs besides its recipe.
struct RunSettings {
  std::string data, clip, vocabulary, device, precision;
  double seconds = 0;  // the budget for training, or 0

  void bind(Settings& settings) {
    settings.bind("data", data);
    settings.bind("clip", clip);
    settings.bind("vocabulary", vocabulary);
    settings.bind("device", device);
    settings.bind("precision", precision);
    settings.bind("seconds", seconds).range(0);
  }
};

/// An accuracy, or those of the base and the new classes.
using Accuracies = std::vector<double>;

Accuracies accuracies(const Classifier& model, const std::vector<TestSet>& sets) {
  Accuracies result;
  for (const TestSet& set : sets) result.push_back(accuracy(model, set));
  return result;
}

double headline(const Accuracies& a) { return a.size() == 1 ? a[0] : harmonic_mean(a[0], a[1]); }

/// Sets the keys in `json`, and returns a line of text.
std::string describe(const std::string& name, const Accuracies& a, Json& json) {
  if (a.size() == 1) {
    json.set("accuracy", a[0]);
    return fmt::format("{}: accuracy {:.2f}%\n", name, 100 * a[0]);
  }
  json.set("base", a[0]).set("new", a[1]).set("H", headline(a));
  return fmt::format("{}: base {:.2f}%, new {:.2f}%, H {:.2f}%\n", name, 100 * a[0], 100 * a[1],
                     100 * headline(a));
}

Recipe recipe_of(const Arguments& arguments) {
  Recipe recipe = Recipe::of(arguments.method);
  const Settings settings = recipe.settings();
  for (const std::string& assignment : arguments.settings) settings.set(assignment);
  for (const auto& [key, value] : arguments.keys) {
    if (!value.empty()) settings.set(fmt::format("{}={}", key, value));
  }
  return recipe;
}

/// A new run in --out, unless `folder` is one to resume.
void train_and_score(const Arguments& arguments, const Common& common, const Recipe& recipe,
                     RunSettings settings, std::optional<RunFolder> folder) {
  ClassData data = read_class_data(settings.data);
  if (recipe.learns()) data = few_shot(std::move(data), recipe.shots, recipe.seed);
  report_findings(data.findings);

  const auto [device, dtype] = common.compute();
  const Clip clip = Clip::open(settings.clip, settings.vocabulary);
  Params params(device, dtype, recipe.seed);
  const Classifier model(params.root(), clip, recipe);
  const std::vector<TestSet> sets = test_sets(model, data, recipe.protocol);
  const std::vector<LabelledImage> pictures =
      sets.size() == 1 ? data.train : base_classes(data).train;
  if (recipe.learns()) {
    require_input(!pictures.empty(),
                  "{}: has no training pictures; it can only be used with 'prompt eval'",
                  settings.data);
    check_pictures(pictures);
    say("{}: {} parameters, {} pictures of {} classes",
        method_names[static_cast<int>(recipe.method)], params.trainable_count(), pictures.size(),
        sets[0].classes.count);
  }

  if (!folder) {
    settings.data = fs::absolute(settings.data);
    settings.clip = clip.id;
    if (!settings.vocabulary.empty()) settings.vocabulary = fs::absolute(settings.vocabulary);
    settings.device = device.is_cpu() ? "cpu" : "cuda";  // any card may resume it
    settings.precision = name_of(dtype);
    folder = RunFolder::create(prompt_run, arguments.out, recipe.yaml(), to_yaml(settings));
  }
  Json result = Json::object({{"parameters", params.trainable_count()}});
  const bool finished = folder->finished();
  if (finished) {
    say("{} has already finished; scoring its model", folder->path().string());
    params.load(ModelFile::load(folder->model()).weights, "prompt");
  } else if (recipe.learns()) {
    const Effort effort =
        train(params, model, sets[0].classes, pictures, settings.seconds, clip.hash, *folder);
    result.set("steps", effort.steps).set("resumed_step", effort.resumed_step);
    result.set("train_images_per_second", effort.pictures_a_second);
  }
  if (!finished && ranks::is_leader()) {
    ModelFile{.recipe = recipe,
              .clip = clip.id,
              .clip_hash = clip.hash,
              .vocabulary = settings.vocabulary,
              .towers = clip.config,
              .data = {data.name, data.manual_template, data.classes},
              .weights = {params.state("prompt")}}
        .save(folder->model());
  }

  const double started = now();
  const std::string text = describe(data.name, accuracies(model, sets), result);
  result.set("test_images_per_second", data.test.size() / (now() - started));
  result.set("peak_memory_mib", device.runtime().memory_use().peak >> 20);
  if (!finished) folder->finish(result);
  common.print(result, text);
}

void train_command(const Arguments& arguments, Common common) {
  if (arguments.resume.empty()) {
    require_input(!arguments.method.empty() && !arguments.data.empty() && !arguments.out.empty(),
                  "prompt train needs --method, --data and --out, or --resume");
    const Recipe recipe = recipe_of(arguments);
    RunFolder::check_free(prompt_run, arguments.out);
    const RunSettings settings{.data = arguments.data,
                               .clip = arguments.clip.name,
                               .vocabulary = arguments.clip.vocabulary,
                               .seconds = arguments.seconds};
    return train_and_score(arguments, common, recipe, settings, {});
  }
  const RunFolder folder = RunFolder::open(prompt_run, arguments.resume);
  const auto settings = read_yaml<RunSettings>(folder.settings());
  if (common.device.empty()) common.device = settings.device;
  if (common.precision.empty()) common.precision = settings.precision;
  const std::string recipe(map_file(folder.recipe()).bytes);
  train_and_score(arguments, common, Recipe::from_yaml(recipe, folder.recipe()), settings, folder);
}

/// A saved classifier, on the device.
struct Loaded {
  Loaded(const ModelFile& file, const ClipFlags& clip, const Compute& compute)
      : params(compute.device, compute.dtype, file.recipe.seed),
        model(params.root(), file.open_clip(clip.name, clip.vocabulary), file.recipe) {
    const std::vector<std::string> unused = params.load(file.weights, "prompt");
    require_input(unused.empty(),
                  "{}: holds {:.200}, which its recipe does not use; the file is damaged",
                  file.weights.name, join(unused));
  }
  Params params;
  Classifier model;
};

void eval_command(const Arguments& arguments, const Common& common) {
  const ModelFile file = ModelFile::load(arguments.model);
  std::vector<ClassData> all;
  for (const fs::path& path : arguments.data_sets)
    report_findings(all.emplace_back(read_class_data(path)).findings);
  const std::string& asked = arguments.keys.at("protocol");
  const bool is_own_data = all.size() == 1 && all[0].classes == file.data.classes;
  const Protocol protocol = asked == "base-to-new"         ? Protocol::base_to_new
                            : asked.empty() && is_own_data ? file.recipe.protocol
                                                           : Protocol::few_shot;
  const Loaded loaded(file, arguments.own_clip, common.compute());
  std::vector<std::vector<TestSet>> sets;
  sets.reserve(all.size());
  for (const ClassData& data : all) sets.push_back(test_sets(loaded.model, data, protocol));

  Json result = Json::object(), unused = Json::object();
  Accuracies means(sets[0].size());
  std::string text;
  for (size_t i = 0; i < all.size(); ++i) {
    const Accuracies scores = accuracies(loaded.model, sets[i]);
    for (size_t j = 0; j < scores.size(); ++j) means[j] += scores[j] / all.size();
    const bool is_unique = std::ranges::count(all, all[i].name, &ClassData::name) == 1;
    const std::string name = is_unique ? all[i].name : arguments.data_sets[i].string();
    result.set(name, headline(scores));
    text += describe(name, scores, unused);
  }
  const std::string summary = describe("mean", means, result);
  common.print(result, all.size() > 1 ? text + summary : text);
}

void predict_command(const Arguments& arguments, const Common& common) {
  const ModelFile file = ModelFile::load(arguments.model);
  std::vector<std::string> labels = arguments.labels;
  for (std::string& label : labels) std::ranges::replace(label, '_', ' ');
  // A data set may have two classes of one name, so only the user's labels must all differ.
  if (!labels.empty() || file.data.classes.empty()) check_labels(labels);
  const std::vector<fs::path> pictures = list_images(arguments.images);
  const Loaded loaded(file, arguments.own_clip, common.compute());
  print_classes(common, loaded.model, pictures, opaque_view,
                labels.empty() ? file.data.classes : labels, file.recipe.templates(file.data));
}

void add_prompt(Command ppap) {
  const Command group =
      ppap.add("prompt", "Adapt CLIP to your classes from a few pictures of each");
  auto& arguments = group.keep<Arguments>();
  auto& keys = arguments.keys;

  Command command = group.add("train", "Learn prompts, then score them on the test pictures");
  const Option resume =
      command.option("--resume", arguments.resume, "Carry on the stopped run in this folder");
  // A resumed run follows what it saved.
  const auto option = [&](const char* name, auto& field, const char* help) {
    return command.option(name, field, help).excludes(resume);
  };
  option("--method", arguments.method, "The method").one_of(method_names);
  option("--data", arguments.data, "A folder for each class, or one of CoOp's data sets");
  option("--out", arguments.out, "The run folder to make");
  option("--protocol", keys["protocol"], "Train on all classes (the default) or the first half")
      .one_of(protocol_names);
  option("--shots", keys["shots"], "Training pictures for each class; by default 16").range(1, 1e6);
  option("--seed", keys["seed"], "Of the shots, the crops and the prompts; by default 1")
      .range(0, 1e18);
  option("--batch", keys["batch"], "Pictures in a step").range(1, 65536);
  const Option epochs = option("--epochs", keys["epochs"], "Passes over the shots").range(1, 1e6);
  command.duration("--time", arguments.seconds, "Train this long instead, such as 10m")
      .excludes(epochs)
      .excludes(resume);
  option("--set", arguments.settings, "key=value; docs/prompts.md lists the keys");
  for (const Option flag : arguments.clip.add_to(command)) flag.excludes(resume);
  command.allow_ranks();
  command.run([&](const Common& common) { train_command(arguments, common); });

  command = group.add("eval", "Score learned prompts on any data sets");
  command.option("MODEL", arguments.model, "A model file or a run folder").required();
  command.option("--data", arguments.data_sets, "One or more data sets").several().required();
  command
      .option("--protocol", keys["protocol"],
              "By default the run's on its own data, else few-shot: all classes")
      .one_of(protocol_names);
  arguments.own_clip.add_to(command);
  command.allow_ranks();
  command.run([&](const Common& common) { eval_command(arguments, common); });

  command = group.add("predict", "Classify pictures with learned prompts");
  command.option("MODEL", arguments.model, "A model file or a run folder").required();
  command.option("IMAGE", arguments.images, "Pictures or folders of them").required();
  command.list("--labels", arguments.labels, "Any names; by default those of the training data");
  arguments.own_clip.add_to(command);
  command.run([&](const Common& common) { predict_command(arguments, common); });
}

const Registration registration(80, add_prompt);

}  // namespace
}  // namespace ppap::cli
