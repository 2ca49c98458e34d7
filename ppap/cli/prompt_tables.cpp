// The experiments of the PMPO paper, for `ppap reproduce`. --data is a folder that holds CoOp's
// data sets under their usual names, or a single data set.
#include <algorithm>
#include <cmath>

#include "ppap/cli/reproduce.h"
#include "ppap/common/settings.h"
#include "ppap/prompt/evaluate.h"

namespace ppap::cli {
namespace {

using Figures = std::vector<double>;

struct DataSet {
  std::string folder, name;  // the name is that which `ppap prompt eval` reports
  Figures zero_shot, coop;   // published base and new accuracy
  Figures transfer;          // published, from ImageNet: CoOp, CoCoOp, MaPLe, PMPO
};

const std::vector<DataSet> benchmark{
    {"imagenet", "ImageNet", {72.43, 68.14}, {76.47, 67.88}},
    {"caltech-101", "Caltech101", {96.84, 94.00}, {98.00, 89.81}, {93.70, 94.43, 93.53}},
    {"oxford_pets", "OxfordPets", {91.17, 97.26}, {93.67, 95.29}, {89.14, 90.14, 90.49}},
    {"stanford_cars", "StanfordCars", {63.37, 74.89}, {78.12, 60.40}, {64.51, 65.32, 65.57}},
    {"oxford_flowers",
     "OxfordFlowers",
     {72.08, 77.80},
     {97.60, 59.67},
     {68.71, 71.88, 72.23, 72.82}},
    {"food-101", "Food101", {90.10, 91.22}, {88.33, 82.26}, {85.30, 86.06, 86.20}},
    {"fgvc_aircraft", "FGVCAircraft", {27.19, 36.29}, {40.44, 22.30}, {18.47, 22.94, 24.74}},
    {"sun397", "SUN397", {69.36, 75.35}, {80.60, 65.89}, {64.15, 67.36, 67.01, 67.54}},
    {"dtd", "DescribableTextures", {53.24, 59.90}, {79.44, 41.18}, {41.92, 45.73, 46.49}},
    {"eurosat", "EuroSAT", {56.48, 64.05}, {92.19, 54.74}, {46.39, 45.37, 48.06}},
    {"ucf101", "UCF101", {70.53, 77.50}, {84.69, 56.05}, {66.55, 68.21, 68.69}}};

const std::vector<DataSet> imagenet_variants{{"imagenet", "ImageNet"},
                                             {"imagenetv2", "ImageNetV2"},
                                             {"imagenet-sketch", "ImageNetSketch"},
                                             {"imagenet-adversarial", "ImageNetA"},
                                             {"imagenet-rendition", "ImageNetR"}};

struct Method {
  std::string flag, name;
  Figures base_to_new;  // published: base, new and H over the eleven
  Figures domain;       // published: on each of imagenet_variants
  int transfer = -1;    // its place in DataSet::transfer
  Words on_imagenet;    // its settings for transfer
};

const std::vector<Method> methods{
    {"zero-shot", "CLIP", {69.34, 74.22, 71.70}, {66.73, 60.83, 46.15, 47.77, 73.96}},
    {"coop", "CoOp", {82.69, 63.22, 71.66}, {71.51, 64.20, 47.99, 49.71, 75.21}, 0, {"epochs=50"}},
    {"cocoop", "CoCoOp", {80.47, 71.69, 75.83}, {71.02, 64.07, 48.75, 50.63, 76.18}, 1},
    {"kgcoop", "KgCoOp", {80.73, 73.60, 77.00}, {71.20, 64.10, 48.97, 50.69, 76.70}},
    {"maple",
     "MaPLe",
     {82.28, 75.14, 78.55},
     {70.72, 64.07, 49.15, 50.90, 76.98},
     2,
     {"depth=3", "learning_rate=0.0026", "epochs=2"}},
    {"pmpo", "PMPO", {82.91, 75.95, 79.27}, {}, 3, {"learning_rate=0.0026", "epochs=2"}}};
const Method& pmpo = methods.back();
const Words base_to_new_columns{"base", "new", "H"};

/// Those of `wanted` that are in --data, each with its full path. If there is none, --data itself.
std::vector<DataSet> found(const TableRequest& request, const std::vector<DataSet>& wanted) {
  require_input(request.recipe.empty(), "--recipe is for the pose tables; use --set here");
  std::vector<DataSet> sets;
  for (DataSet set : wanted) {
    set.folder = request.data / set.folder;
    if (fs::is_directory(set.folder)) sets.push_back(set);
  }
  if (sets.empty()) sets.push_back({request.data, request.data.filename()});
  return sets;
}

TableRow training(const Method& method, const DataSet& set, const std::string& protocol,
                  const Words& settings) {
  Words run{method.flag, fs::path(set.folder).filename(), protocol};
  run.append_range(settings);
  return {.name = method.name + ", " + set.name,
          .run = join(run, "-"),
          .train = {"prompt", "train", "--method", method.flag, "--data", set.folder, "--protocol",
                    protocol},
          .settings = settings};
}

/// The mean over data sets. H comes from the mean accuracies, and is not the mean of each set's H.
Json mean_of(const std::vector<Json>& results) {
  Json mean = Json::object();
  for (const char* key : {"accuracy", "base", "new"}) {
    double sum = 0;
    for (const Json& result : results) sum += result[key].number(NAN);
    mean.set(key, sum / results.size());
  }
  return mean.set("H", prompt::harmonic_mean(mean["base"].number(0), mean["new"].number(0)));
}

/// A method's mean over the data sets.
TableRow summary(const TableRequest& request, const Method& method, const std::string& protocol,
                 const std::string& name, const Figures& published, const Words& settings = {}) {
  TableRow row{.name = name, .published = published, .combine = mean_of};
  for (const DataSet& set : found(request, benchmark)) {
    const bool is_short = method.flag == "coop" && set.name == "ImageNet";
    TableRow& part = row.parts.emplace_back(
        training(method, set, protocol, is_short ? method.on_imagenet : settings));
    if (protocol == "few-shot") continue;
    if (method.flag == "zero-shot") part.published = set.zero_shot;
    if (method.flag == "coop") part.published = set.coop;
  }
  return row;
}

std::string titled(const std::string& subject, const TableRequest& request) {
  const std::vector<DataSet> sets = found(request, benchmark);
  return fmt::format("{} on {} (published means are over eleven data sets)", subject,
                     text::join(sets, ", ", [](const DataSet& set) { return set.name; }));
}

Table all_methods(const TableRequest& request, const std::string& protocol) {
  const bool is_split = protocol == "base-to-new";
  Table table{titled(is_split ? "Base to new classes" : "Few shots", request),
              is_split ? base_to_new_columns : Words{"accuracy"}};
  for (const Method& method : methods) {
    const TableRow row =
        summary(request, method, protocol, method.name, is_split ? method.base_to_new : Figures{});
    if (row.parts.size() > 1) table.rows.append_range(row.parts);
    table.rows.push_back(row);
  }
  return table;
}

/// Trains on the first of `wanted` that is there, and scores on the others, or under `is_domain`
/// on all.
Table transfer(const TableRequest& request, const std::vector<DataSet>& wanted, bool is_domain) {
  std::vector<DataSet> targets = found(request, wanted);
  const DataSet source = targets[0];
  require_input(targets.size() > 1 && (!is_domain || source.name == "ImageNet"),
                "{}: must hold a data set to train on and some to test on, in the folders {}",
                request.data.string(),
                text::join(wanted, ", ", [](const DataSet& set) { return set.folder; }));
  if (!is_domain) targets.erase(targets.begin());
  Table table{fmt::format("From {} to other {} (published figures are from ImageNet)", source.name,
                          is_domain ? "domains" : "data sets")};
  Words score{"prompt", "eval", "{run}", "--data"};
  for (const DataSet& set : targets) {
    table.columns.push_back(set.name);
    score.push_back(set.folder);
  }
  if (!is_domain) table.columns.emplace_back("accuracy");  // their mean

  for (const Method& method : methods) {
    TableRow row = training(method, source, "few-shot",
                            source.name == "ImageNet" ? method.on_imagenet : Words{});
    row.name =
        fmt::format("{} on {} {}", method.name, targets.size(), is_domain ? "domains" : "targets");
    row.score = score;
    double sum = 0;
    for (const DataSet& set : targets) {
      const size_t variant = std::ranges::find(wanted, set.name, &DataSet::name) - wanted.begin();
      const size_t index = is_domain ? variant : method.transfer;
      const Figures& figures = is_domain ? method.domain : set.transfer;
      sum += row.published.emplace_back(index < figures.size() ? figures[index] : NAN);
    }
    row.published.push_back(sum / targets.size());
    table.rows.push_back(row);
  }
  return table;
}

struct Variant {
  std::string name;
  Words settings;
  Figures published;
};

void add_sweep(const std::string& name, const std::string& subject, std::vector<Variant> variants) {
  const TableRegistration added(
      "pmpo-" + name, [subject, variants = std::move(variants)](const TableRequest& request) {
        Table table{titled("PMPO's " + subject, request), base_to_new_columns};
        for (const auto& [label, settings, published] : variants) {
          table.rows.push_back(summary(request, pmpo, "base-to-new", label, published, settings));
        }
        return table;
      });
}

std::vector<Variant> values_of(const std::string& key,
                               const std::vector<std::pair<int, Figures>>& values) {
  std::vector<Variant> variants;
  for (const auto& [value, published] : values) {
    const std::string setting = fmt::format("{}={}", key, value);
    variants.push_back({setting, {setting}, published});
  }
  return variants;
}

Table cost(const TableRequest& request) {
  const DataSet set = found(request, benchmark)[0];
  Table table{.title = "Parameters and speed on " + set.name,
              .columns = {"parameters", "train_images_per_second", "test_images_per_second"},
              .percentages = false};
  for (const Method& method : methods) {
    table.rows.push_back(training(method, set, "base-to-new", {"epochs=2"}));
  }
  table.rows.back().published = {4.72e6};
  return table;
}

bool add_tables() {
  const auto add = [](const std::string& name, std::function<Table(const TableRequest&)> make) {
    const TableRegistration added("pmpo-" + name, std::move(make));
  };
  for (const char* protocol : {"few-shot", "base-to-new"}) {
    add(protocol,
        [protocol](const TableRequest& request) { return all_methods(request, protocol); });
  }
  add("cross-dataset",
      [](const TableRequest& request) { return transfer(request, benchmark, false); });
  add("domain",
      [](const TableRequest& request) { return transfer(request, imagenet_variants, true); });
  add("cost", cost);

  const Figures& full = pmpo.base_to_new;
  const Figures text_only{81.22, 73.23};
  add_sweep(
      "prompts", "number of prompts",
      values_of("prompts", {{1, {82.16}}, {2, {}}, {3, {}}, {4, full}, {5, {}}, {6, {83.09}}}));
  add_sweep("depth", "depth", values_of("depth", {{0, text_only}, {4, {}}, {8, {}}, {12, full}}));
  add_sweep("length", "prompt length",
            values_of("length", {{2, {}}, {4, {}}, {8, {}}, {10, full}, {16, {}}}));
  add_sweep("shots", "shots",
            values_of("shots", {{4, {NAN, NAN, 75.59}}, {8, {NAN, NAN, 77.06}}, {16, full}}));
  add_sweep("manual", "manual prompt", {{"with", {}, full}, {"without", {"manual_prompt=false"}}});
  add_sweep("variants", "variants",
            {{"PMPO-MS", {"depth=0"}, text_only},
             {"PMPO-SM", {"prompts=1", "manual_prompt=false"}},
             {"PMPO", {}, full}});
  return true;
}

[[maybe_unused]] const bool added = add_tables();

}  // namespace
}  // namespace ppap::cli
