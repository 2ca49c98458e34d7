// ppap prompt train | eval | predict
#include <algorithm>
#include <cstring>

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
  fs::path data, out, model;
  std::vector<fs::path> data_sets, images;
  std::vector<std::string> settings, labels;
  std::map<std::string, std::string> keys;  // recipe keys that have flags of their own
  double seconds = 0;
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

/// The files of a run. Only the leading rank touches them.
class RunFolder {
 public:
  explicit RunFolder(fs::path folder) : folder_(std::move(folder)) {
    for (const char* file : {"log.csv", "recipe.yaml", "model.safetensors"}) {
      require_input(!ranks::is_leader() || !fs::exists(folder_ / file),
                    "{}: already holds a run; remove it, or choose another --out",
                    folder_.string());
    }
  }

  /// Making log.csv claims the folder, so two runs cannot share one.
  void start(const Recipe& recipe) {
    if (!ranks::is_leader()) return;
    std::error_code ignored;  // fopen reports a folder that could not be made
    fs::create_directories(folder_, ignored);
    log_.reset(std::fopen((folder_ / "log.csv").c_str(), "wx"));
    require_input(log_ != nullptr, "{}: cannot make log.csv: {}; choose another --out",
                  folder_.string(), std::strerror(errno));
    log("epoch,step,learning_rate,loss,accuracy\n");
    write_file(folder_ / "recipe.yaml", recipe.yaml());
  }

  void log(const std::string& row) {
    if (!log_) return;
    require(std::fputs(row.c_str(), log_.get()) >= 0 && std::fflush(log_.get()) == 0,
            "{}: cannot write log.csv: {}", folder_.string(), std::strerror(errno));
  }
  void save(const ModelFile& model) const {
    if (log_) model.save(folder_ / "model.safetensors");
  }
  void save(const Json& scores) const {
    if (log_) write_file(folder_ / "scores.json", scores.dump() + "\n");
  }

 private:
  fs::path folder_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> log_{nullptr, std::fclose};
};

Recipe recipe_of(const Arguments& arguments) {
  Recipe recipe = Recipe::of(arguments.method);
  const Settings settings = recipe.settings();
  for (const std::string& assignment : arguments.settings) settings.set(assignment);
  for (const auto& [key, value] : arguments.keys) {
    if (!value.empty()) settings.set(fmt::format("{}={}", key, value));
  }
  return recipe;
}

void train_command(const Arguments& arguments, const Common& common) {
  const Recipe recipe = recipe_of(arguments);
  RunFolder run(arguments.out);
  ClassData data = read_class_data(arguments.data);
  if (recipe.learns()) data = few_shot(std::move(data), recipe.shots, recipe.seed);
  report_findings(data.findings);

  const auto [device, dtype] = common.compute();
  const Clip clip = arguments.clip.open();
  Params params(device, dtype, recipe.seed);
  const Classifier model(params.root(), clip, recipe);
  const std::vector<TestSet> sets = test_sets(model, data, recipe.protocol);
  const std::vector<LabelledImage> pictures =
      sets.size() == 1 ? data.train : base_classes(data).train;
  if (recipe.learns()) {
    require_input(!pictures.empty(),
                  "{}: has no training pictures; it can only be used with 'prompt eval'",
                  arguments.data.string());
    check_pictures(pictures);
    say("{}: {} parameters, {} pictures of {} classes", arguments.method, params.trainable_count(),
        pictures.size(), sets[0].classes.count);
  }

  run.start(recipe);
  Json result = Json::object({{"parameters", params.trainable_count()}});
  if (recipe.learns()) {
    const auto log = [&](const EpochReport& row) {
      run.log(fmt::format("{},{},{:.6g},{:.6g},{:.6g}\n", row.epoch, row.step, row.rate, row.loss,
                          row.accuracy));
    };
    const Effort effort = train(params, model, sets[0].classes, pictures, arguments.seconds, log);
    result.set("steps", effort.steps);
    result.set("train_images_per_second", effort.pictures / effort.seconds);
  }
  const fs::path& vocabulary = arguments.clip.vocabulary;
  run.save(ModelFile{.recipe = recipe,
                     .clip = clip.id,
                     .clip_hash = clip.hash,
                     .vocabulary = vocabulary.empty() ? "" : fs::absolute(vocabulary),
                     .towers = clip.config,
                     .data = {data.name, data.manual_template, data.classes},
                     .weights = {params.state("prompt")}});

  const double started = now();
  const std::string text = describe(data.name, accuracies(model, sets), result);
  result.set("test_images_per_second", data.test.size() / (now() - started));
  result.set("peak_memory_mib", device.runtime().memory_use().peak >> 20);
  run.save(result);
  common.print(result, text);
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
  command.option("--method", arguments.method, "The method").one_of(method_names).required();
  command.option("--data", arguments.data, "A folder for each class, or one of CoOp's data sets")
      .required();
  command.option("--out", arguments.out, "The run folder to make").required();
  command
      .option("--protocol", keys["protocol"],
              "Train on all classes (the default) or the first half")
      .one_of(protocol_names);
  command.option("--shots", keys["shots"], "Training pictures for each class; by default 16")
      .range(1, 1e6);
  command.option("--seed", keys["seed"], "Of the shots, the crops and the prompts; by default 1")
      .range(0, 1e18);
  command.option("--batch", keys["batch"], "Pictures in a step").range(1, 65536);
  const Option epochs =
      command.option("--epochs", keys["epochs"], "Passes over the shots").range(1, 1e6);
  command.duration("--time", arguments.seconds, "Train this long instead, such as 10m")
      .excludes(epochs);
  command.option("--set", arguments.settings, "key=value; docs/prompts.md lists the keys");
  arguments.clip.add_to(command);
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
