// YOLO-pose: a YAML file that names the splits, and for each picture a text file with a line for
// each animal: class, box centre and size, then the points, all as fractions of the picture.
#include <algorithm>
#include <cmath>
#include <set>

#include "data/image.h"
#include "data/labels/labels.h"

namespace ppap::labels {
namespace {

// The labels of images/a/b.jpg are labels/a/b.txt; without an images folder, they lie beside it.
fs::path mirrored_in_labels(const fs::path& path) {
  std::string name = path.string() + "/";
  if (const size_t place = name.rfind("/images/"); place != name.npos)
    name.replace(place + 1, 6, "labels");
  return name.substr(0, name.size() - 1);
}

class YoloReader {
 public:
  YoloReader(const fs::path& file, Findings& findings)
      : file_(file),
        root_(json::read_yaml(file)),
        findings_(findings),
        notes_(file.string(), findings) {}

  PoseSet read(const std::string& split) {
    within(file_.string(), [&] {
      read_classes();
      read_skeleton();
      const json::Value& entry = root_[split];
      for (const json::Value& item : entry.is_array() ? entry.items() : std::span(&entry, 1))
        add_pictures(split, item.string());
    });
    std::vector<fs::path> paths(set_.images.size());
    std::ranges::transform(set_.images, paths.begin(), &PoseImage::path);
    const std::vector<ImageCheck> checks = check_images(paths, false);
    LooseFinder find;
    for (size_t i = 0; i < paths.size(); ++i) {
      const fs::path file = find(mirrored_in_labels(paths[i]).replace_extension(".txt"));
      unclaimed_.erase(file);
      if (!is_present(file)) {
        notes_.warn(set_.images[i].name, "has no label file, so it is taken to show no animal");
      } else if (checks[i].problem.empty()) {  // else the check of the pictures reports it
        read_labels(file, i, checks[i].size);
      }
    }
    for (const fs::path& file : unclaimed_) {
      findings_.problems.push_back(file.string() +
                                   ": its picture is missing; add it, or remove these labels");
    }
    return std::move(set_);
  }

 private:
  void read_classes() {
    const json::Value& names = root_["names"];
    for (const json::Value& name : names.items())
      set_.categories.push_back({std::ssize(set_.categories), std::string(name.string())});
    for (const auto& [id, name] : names.members())
      set_.categories.push_back({id.integer().value_or(-1), std::string(name.string())});
    if (set_.categories.empty()) set_.categories.push_back({0});
  }

  void read_skeleton() {
    const auto shape = root_["kpt_shape"].items();
    const int64_t count = shape.size() == 2 ? shape[0].integer().value_or(0) : 0;
    values_ = count > 0 ? shape[1].integer().value_or(0) : 0;
    require_input(values_ == 2 || values_ == 3,
                  "kpt_shape must be [keypoints, 2] or [keypoints, 3]");
    std::vector<std::string> names = numbered_names(count);
    // sleap-io writes node_names and skeleton.
    const json::Value& by_class =
        root_[root_["node_names"].is_array() ? "node_names" : "kpt_names"];
    const auto given =
        (by_class.members().empty() ? by_class : by_class.members()[0].value).items();
    require_input(given.empty() || given.size() == names.size(),
                  "kpt_names has {} names for {} keypoints", given.size(), count);
    for (size_t k = 0; k < given.size(); ++k) names[k] = text::composed(given[k].string());
    if (given.empty())
      notes_.warn("kpt_names", "no keypoint has a name; give names in a skeleton.yaml");
    set_.skeleton = skeleton_from_names(names);
    if (set_.skeleton.edges.empty())
      set_.skeleton.edges =
          read_pairs(root_["skeleton"], join_names(names, set_.skeleton.names), 0);

    // Exporters write 0, 1, 2, ... when they do not know the sides, so that says nothing.
    const auto flips = root_["flip_idx"].items();
    std::vector<IndexPair> pairs;
    for (int k = 0; k < std::ssize(flips); ++k) {
      const int64_t other = flips[k].integer().value_or(-1);
      require_input(
          std::ssize(flips) == count && other >= 0 && other < count && flips[other].integer() == k,
          "flip_idx must give each of the {} keypoints its mirror partner, counted from 0", count);
      if (other > k) pairs.push_back({k, static_cast<int>(other)});
    }
    if (pairs.empty()) return;
    const std::vector<int> inferred = set_.skeleton.flip_order();
    const Skeleton listed{.names = names, .flip_pairs = pairs};
    if (listed.flip_order() != inferred) set_.skeleton.flip_pairs = pairs;
    set_.skeleton.mirror = true;
  }

  // `entry` is a folder of pictures, or a text file that lists them. The `path` key is often that
  // of another machine, and Roboflow starts each entry with a needless "../".
  void add_pictures(const std::string& split, std::string_view entry) {
    const fs::path here = file_.parent_path(), base = here / portable_name(root_["path"].string());
    const std::string name = portable_name(entry);
    fs::path found = base / name;
    if (!is_present(found)) found = rebase(here, name);
    require_input(!name.empty() && is_present(found), "{}: '{}' is not in {}; correct the path",
                  split, entry, here.string());
    found = found.lexically_normal();
    std::vector<fs::path> paths = images_under(found);
    if (is_folder(found)) {
      for (const fs::path& file :
           files_in(mirrored_in_labels(is_folder(found / "images") ? found / "images" : found),
                    ".txt")) {
        if (file.filename() != "classes.txt") unclaimed_.insert(file);
      }
    } else {
      const MappedFile list = text::read(found);
      for (const std::string_view line : text::lines(list.bytes)) {
        if (!line.empty()) paths.push_back(rebase(found.parent_path(), portable_name(line)));
      }
    }
    for (const fs::path& path : paths)
      set_.images.push_back({std::ssize(set_.images) + 1, path.lexically_proximate(here), path});
  }

  void read_labels(const fs::path& file, int image, const ImageSize& size) {
    FileNotes notes(file.string(), findings_);
    const MappedFile mapped = text::read(file);
    const std::vector<std::string_view> lines = text::lines(mapped.bytes);
    for (size_t i = 0; i < lines.size(); ++i) {
      try {
        if (!lines[i].empty()) set_.instances.push_back(read_line(lines[i], image, size));
      } catch (const InputError& error) {
        notes.problem(fmt::format("line {}", i + 1), error.what());
      }
    }
  }

  Instance read_line(std::string_view line, int image, const ImageSize& size) const {
    std::vector<double> numbers;
    for (const std::string_view word : text::split(line, " \t")) {
      const auto number = text::number(word);
      if (!number)
        reject("'{}' is not a number; use decimal points, and spaces between values", word);
      numbers.push_back(*number);
    }
    const size_t count = set_.skeleton.size();
    require_input(numbers.size() == 5 + count * values_,
                  "has {} values, but kpt_shape [{}, {}] needs {}; correct one of the two",
                  numbers.size(), count, values_, 5 + count * values_);
    const auto category = std::ranges::find(set_.categories, numbers[0], &Category::id);
    require_input(category != set_.categories.end(), "class {} is not under `names` in {}",
                  numbers[0], file_.filename().string());
    Instance instance{image, static_cast<int>(category - set_.categories.begin())};
    const double width = numbers[3] * size.width, height = numbers[4] * size.height;
    instance.box = {numbers[1] * size.width - width / 2, numbers[2] * size.height - height / 2,
                    width, height};
    require_input(
        std::abs(numbers[1]) + std::abs(numbers[2]) + std::abs(numbers[3]) + std::abs(numbers[4]) <
            6,
        "the box must be in fractions of the picture's width and height, not in pixels");
    instance.area = instance.box.empty() ? 0 : instance.box.area();
    for (const double* point = &numbers[5]; instance.pose.size() < count; point += values_) {
      // Without a flag, a missing point is written as (0, 0) or with negative values.
      const double flag = values_ == 3 ? point[2] : point[0] > 0 || point[1] > 0 ? 2 : 0;
      const bool absent = point[0] == -1 && point[1] == -1;
      instance.pose.push_back(
          label(point[0] * size.width, point[1] * size.height, absent ? 0 : flag));
    }
    return instance;
  }

  fs::path file_;
  json::Document root_;
  Findings& findings_;
  FileNotes notes_;
  PoseSet set_;
  int64_t values_ = 0;            // for each keypoint
  std::set<fs::path> unclaimed_;  // label files whose picture has not been seen
};

}  // namespace

Source find_yolo(const fs::path& path) {
  std::vector<fs::path> files = files_in(path, ".yaml .yml");
  if (has_extension(path, ".yaml .yml") && !is_folder(path)) files.push_back(path);
  std::erase_if(files,
                [](const fs::path& file) { return !text::read(file).bytes.contains("kpt_shape"); });
  if (files.empty()) return {};
  require_input(files.size() == 1, "{}: has several YOLO files; give one of them", path.string());
  const fs::path& file = files[0];
  const json::Document root = json::read_yaml(file);
  Source source{"YOLO-pose"};
  for (const auto& [key, entry] : root.members()) {
    const std::string split(key.string());
    if (entry.is_null() || !text::is_one_of(text::folded(split), "train val valid validation test"))
      continue;
    // Roboflow lists a test split whether or not it wrote one.
    if (split == "test" && !entry.is_array() && entry.string().starts_with("../") &&
        !is_present(rebase(file.parent_path(), std::string(entry.string()))))
      continue;
    source.splits.push_back({split, [file, split](Findings& findings) {
                               return YoloReader(file, findings).read(split);
                             }});
  }
  require_input(!source.splits.empty(), "{}: names no split; add `train: FOLDER`", file.string());
  return source;
}

}  // namespace ppap::labels
