#include "data/class_data.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "data/image.h"
#include "data/json.h"
#include "data/paths.h"
#include "data/purpose.h"

namespace ppap {
namespace {

constexpr const char* kPlain = "a photo of a {}.";

// The benchmark's data sets, as CoOp lays them out.
struct Benchmark {
  std::string_view name, images, manual_template;
  size_t classes, test_pictures;  // as published; 0 if not known
};
constexpr Benchmark kBenchmarks[] = {
    {"Caltech101", "101_ObjectCategories", kPlain, 100, 2465},
    {"OxfordPets", "images", "a photo of a {}, a type of pet.", 37, 3669},
    {"StanfordCars", "", kPlain, 196, 8041},
    {"OxfordFlowers", "jpg", "a photo of a {}, a type of flower.", 102, 2463},
    {"Food101", "images", "a photo of {}, a type of food.", 101, 30300},
    {"SUN397", "SUN397", kPlain, 397, 19850},
    {"DescribableTextures", "images", "{} texture.", 47, 1692},
    {"EuroSAT", "2750", "a centered satellite photo of {}.", 10, 8100},
    {"UCF101", "UCF-101-midframes", "a photo of a person doing {}.", 101, 3783},
    {"FGVCAircraft", "images", "a photo of a {}, a type of aircraft.", 100, 3333},
    {"ImageNet", "images/val", kPlain, 1000, 50000},
    {"ImageNetV2", "imagenetv2-matched-frequency-format-val", kPlain, 1000, 0},
    {"ImageNetA", "imagenet-a", kPlain, 200, 0},
    {"ImageNetR", "imagenet-r", kPlain, 200, 0},
    {"ImageNetSketch", "images", kPlain, 1000, 0},
};

const Benchmark* benchmark(std::string_view name) {
  const auto found = std::ranges::find(kBenchmarks, name, &Benchmark::name);
  return found == std::end(kBenchmarks) ? nullptr : found;
}

using Pictures = std::vector<LabelledImage>;

std::array<std::pair<std::string, Pictures*>, 3> splits_of(ClassData& data) {
  return {{{"train", &data.train}, {"val", &data.val}, {"test", &data.test}}};
}

// Each line's first word, and the rest of it.
std::vector<std::pair<std::string, std::string>> read_keyed_lines(const fs::path& path) {
  const MappedFile file = text::read(path);
  std::vector<std::pair<std::string, std::string>> entries;
  const auto lines = text::lines(file.bytes);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty()) continue;
    const size_t gap = lines[i].find_first_of(" \t");
    require_input(gap != std::string::npos, "{}: line {}: must be an id, a space and a class name",
                  path.native(), i + 1);
    entries.emplace_back(lines[i].substr(0, gap), text::trimmed(lines[i].substr(gap)));
  }
  return entries;
}

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> entries = entries_of(folder);
  std::erase_if(entries, std::not_fn(is_folder));
  return entries;
}

void read_split_file(const fs::path& file, ClassData& data) {
  const json::Document root = json::read(file);
  data.name = file.stem();
  if (data.name.starts_with("split_zhou_")) data.name.erase(0, 11);
  const Benchmark* known = benchmark(data.name);
  fs::path images = file.parent_path() / (known ? known->images : "images");
  if (!is_folder(images)) images = file.parent_path();
  std::map<int64_t, std::string_view> names;
  for (const auto& [split, pictures] : splits_of(data)) {
    for (const json::Value& entry : root[split].items()) {
      const auto items = entry.items();
      const int64_t label = items.size() == 3 ? items[1].integer().value_or(-1) : -1;
      const auto place = [&, &split = split, &pictures = pictures] {
        return fmt::format("{}: {} entry {}", file.string(), split, pictures->size() + 1);
      };
      if (label < 0 || items[0].string().empty() || items[2].string().empty()) {
        reject("{}: must be [picture, label from 0, class name]", place());
      }
      const std::string_view name = names.emplace(label, items[2].string()).first->second;
      if (name != items[2].string())
        reject("{}: label {} is '{}' here but '{}' before", place(), label, items[2].string(),
               name);
      pictures->push_back({images / portable_name(items[0].string()), static_cast<int>(label)});
    }
  }
  for (const auto& [label, name] : names) {
    require_input(label == std::ssize(data.classes),
                  "{}: no picture has label {}; number the classes from 0 without gaps",
                  file.string(), data.classes.size());
    data.classes.emplace_back(name);
  }
}

void read_aircraft(const fs::path& folder, ClassData& data) {
  data.name = "FGVCAircraft";
  const MappedFile variants = text::read(folder / "variants.txt");
  for (const std::string_view line : text::lines(variants.bytes)) {
    if (!line.empty()) data.classes.emplace_back(line);
  }
  for (const auto& [split, pictures] : splits_of(data)) {
    const fs::path list = folder / ("images_variant_" + split + ".txt");
    for (const auto& [id, name] : read_keyed_lines(list)) {
      const int label = std::ranges::find(data.classes, name) - data.classes.begin();
      require_input(label < std::ssize(data.classes), "{}: {}: '{}' is not in variants.txt",
                    list.native(), id, name);
      pictures->push_back({folder / "images" / (id + ".jpg"), label});
    }
  }
}

// Folders are named by synset and labelled in sorted order; ImageNetV2's are named by label.
void read_imagenet(const fs::path& folder, ClassData& data) {
  const auto synsets = read_keyed_lines(folder / "classnames.txt");
  const std::map<std::string, std::string> names(synsets.begin(), synsets.end());
  const auto known =
      std::find_if(benchmark("ImageNet"), std::end(kBenchmarks),
                   [&](const Benchmark& set) { return is_folder(folder / set.images); });
  require_input(known != std::end(kBenchmarks),
                "{}: has classnames.txt, but no images/val, images, imagenet-a, imagenet-r or {}",
                folder.string(), benchmark("ImageNetV2")->images);
  data.name = known->name;
  const auto add = [&](const fs::path& class_folder, Pictures& pictures) {
    for (const fs::path& path : images_under(class_folder))
      pictures.push_back({path, static_cast<int>(data.classes.size()) - 1});
  };
  if (data.name == "ImageNetV2") {
    for (const auto& [synset, name] : synsets) {
      data.classes.push_back(name);
      add(folder / known->images / std::to_string(data.classes.size() - 1), data.test);
    }
    return;
  }
  for (const fs::path& class_folder : folders_in(folder / known->images)) {
    const auto name = names.find(class_folder.filename());
    require_input(name != names.end(), "{}: the folder's name is not in classnames.txt",
                  class_folder.string());
    data.classes.push_back(name->second);
    add(class_folder, data.test);
    add(folder / "images/train" / name->first, data.train);
  }
}

// The positions of each class's pictures, in a random order that no other class affects.
std::vector<std::vector<int>> shuffled_by_class(const Pictures& pictures, size_t classes,
                                                uint64_t seed) {
  std::vector<std::vector<int>> members(classes);
  for (size_t i = 0; i < pictures.size(); ++i) members[pictures[i].label].push_back(i);
  for (size_t label = 0; label < classes; ++label) {
    Rng rng(seed, kFewShot, 0, label);
    for (size_t left = members[label].size(); left > 1; --left)
      std::swap(members[label][left - 1], members[label][rng.below(left)]);
  }
  return members;
}

void hold_out_test(ClassData& data, FileNotes& notes) {
  const Pictures all = std::exchange(data.train, {});
  for (const std::vector<int>& members : shuffled_by_class(all, data.classes.size(), 0)) {
    const size_t held = members.size() < 2 ? 0 : std::max<size_t>(1, members.size() / 5);
    for (size_t i = 0; i < members.size(); ++i)
      (i < held ? data.test : data.train).push_back(all[members[i]]);
  }
  notes.warn("no test folder", fmt::format("held out {} of the {} pictures, a fifth of each class",
                                           data.test.size(), all.size()));
}

void read_class_folders(const fs::path& folder, ClassData& data, FileNotes& notes) {
  std::vector<std::pair<fs::path, Pictures*>> roots;
  for (const fs::path& inner : folders_in(folder)) {
    const std::string name = text::folded(inner.filename().string());
    if (folders_in(inner).empty()) continue;  // a class may well be called "train"
    if (name == "train") roots.emplace_back(inner, &data.train);
    if (text::is_one_of(name, "val valid validation")) roots.emplace_back(inner, &data.val);
    if (name == "test") roots.emplace_back(inner, &data.test);
  }
  if (roots.empty()) roots.emplace_back(folder, &data.train);

  std::map<std::string, std::vector<std::pair<fs::path, Pictures*>>> classes;
  for (const auto& [root, pictures] : roots) {
    for (const fs::path& entry : entries_of(root)) {
      const std::vector<fs::path> paths = images_under(entry);
      const std::string shown = entry.lexically_relative(folder);
      if (paths.empty())
        notes.warn(shown, is_folder(entry) ? "holds no picture, and is left out"
                                           : "is in no class's folder, and is left out");
      for (const fs::path& inner : entries_of(entry)) {
        if (!is_image_name(inner) && !is_folder(inner))
          notes.warn(inner.lexically_relative(folder), "is not a picture, and is left out");
      }
      for (const fs::path& path : paths)
        classes[text::composed(entry.filename().string())].emplace_back(path, pictures);
    }
  }
  for (const auto& [name, members] : classes) {
    for (const auto& [path, pictures] : members)
      pictures->push_back({path, static_cast<int>(data.classes.size())});
    data.classes.push_back(name);
  }
  if (data.test.empty()) std::swap(data.test, data.val);
  if (data.test.empty()) hold_out_test(data, notes);
}

ClassData class_range(ClassData data, int first, int end) {
  data.classes = {data.classes.begin() + first, data.classes.begin() + end};
  for (const auto& [split, pictures] : splits_of(data)) {
    std::erase_if(*pictures, [&](const LabelledImage& picture) {
      return picture.label < first || picture.label >= end;
    });
    for (LabelledImage& picture : *pictures) picture.label -= first;
  }
  return data;
}

}  // namespace

ClassData read_class_data(const fs::path& path) {
  require_input(is_folder(path) || (is_present(path) && has_extension(path, ".json")),
                "{}: is neither a folder nor a split_zhou_*.json file", path.string());
  ClassData data{.name = (fs::absolute(path) / "").lexically_normal().parent_path().filename()};
  FileNotes notes(path.string(), data.findings);
  std::vector<fs::path> split_files = files_in(path, ".json");
  std::erase_if(split_files, [](const fs::path& file) {
    return !file.filename().string().starts_with("split_zhou_");
  });
  if (!is_folder(path)) split_files.push_back(path);
  require_input(split_files.size() < 2, "{}: has several split_zhou files; give one of them",
                path.string());

  bool is_benchmark_layout = true;
  if (!split_files.empty()) {
    read_split_file(split_files[0], data);
  } else if (is_present(path / "variants.txt")) {
    read_aircraft(path, data);
  } else if (is_present(path / "classnames.txt")) {
    read_imagenet(path, data);
  } else {
    read_class_folders(path, data, notes);
    is_benchmark_layout = false;
  }
  require_input(data.classes.size() >= 2,
                "{}: found {} classes with pictures, but at least two are needed; put each class's "
                "pictures in a folder of its own",
                path.string(), data.classes.size());
  for (std::string& name : data.classes) name = text::replaced(name, '_', ' ');
  if (const Benchmark* known = is_benchmark_layout ? benchmark(data.name) : nullptr) {
    data.manual_template = known->manual_template;
    if (known->classes != data.classes.size() ||
        (known->test_pictures > 0 && known->test_pictures != data.test.size())) {
      notes.warn(data.name, fmt::format("its {} classes and {} test pictures are not the whole "
                                        "published set, so results are not comparable",
                                        data.classes.size(), data.test.size()));
    }
  }
  return data;
}

ClassData few_shot(ClassData data, int shots, uint64_t seed) {
  require_input(shots > 0, "shots must be at least 1, got {}", shots);
  FileNotes notes(data.name, data.findings);
  for (Pictures* pictures : {&data.train, &data.val}) {
    const size_t wanted = pictures == &data.train ? shots : std::min(shots, 4);
    const Pictures all = std::exchange(*pictures, {});
    const auto members = shuffled_by_class(all, data.classes.size(), seed);
    for (size_t label = 0; label < members.size(); ++label) {
      const size_t count = std::min(wanted, members[label].size());
      for (size_t i = 0; i < count; ++i) pictures->push_back(all[members[label][i]]);
      if (pictures != &data.train || count == wanted) continue;
      notes.warn(
          fmt::format("class '{}' ({} pictures)", data.classes[label], count),
          fmt::format("has fewer training pictures than the {} shots, so all are used", shots));
    }
  }
  return data;
}

ClassData base_classes(const ClassData& data) {
  return class_range(data, 0, (data.classes.size() + 1) / 2);
}

ClassData new_classes(const ClassData& data) {
  return class_range(data, (data.classes.size() + 1) / 2, data.classes.size());
}

void check_pictures(const std::vector<LabelledImage>& pictures) {
  std::vector<fs::path> paths(pictures.size());
  std::ranges::transform(pictures, paths.begin(), &LabelledImage::path);
  Findings findings;
  for (const ImageCheck& check : check_images(paths, true)) {
    if (!check.problem.empty()) findings.problems.push_back(check.problem);
  }
  findings.reject_problems();
}

}  // namespace ppap
