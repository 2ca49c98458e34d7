#include "data/pose_data.h"

#include <algorithm>
#include <set>

#include "data/labels/labels.h"

namespace ppap {
namespace {

using labels::Source;
using labels::Split;

Source find_source(const fs::path& path) {
  require_input(is_present(path), "{}: no such file or folder", path.string());
  for (const auto find : {labels::find_deeplabcut, labels::find_yolo, labels::find_coco}) {
    if (Source source = find(path); !source.splits.empty()) return source;
  }
  const auto holds = [&](std::string_view extensions) {
    return has_extension(path, extensions) || !files_in(path, extensions).empty();
  };
  require_input(!holds(".slp"),
                "{}: SLEAP projects are not read. Convert with `pip install sleap-io`, then `sio "
                "convert labels.slp -o FOLDER --to ultralytics`, and give that folder",
                path.string());
  require_input(!holds(".zip .gz .tar"), "{}: archives are not read; unpack it and give the folder",
                path.string());
  require_input(!holds(".xlsx .xls .ods"), "{}: workbooks are not read; save the sheet as CSV",
                path.string());
  reject(
      "{}: found no pose labels. Give a COCO .json file, a DeepLabCut .csv file or config.yaml, a "
      "YOLO .yaml file with kpt_shape, or the folder that holds one",
      path.string());
}

// "train", "val", "test" or nothing, by the words of a split's name.
std::string role_of(const std::string& name) {
  const std::string lower = text::folded(name);
  for (const std::string_view word : text::split(lower, " ._-/0123456789")) {
    if (text::is_one_of(word, "train training trainval")) return "train";
    if (text::is_one_of(word, "val valid validation")) return "val";
    if (text::is_one_of(word, "test testing")) return "test";
  }
  return "";
}

// Finds a data set's splits, and reads those that are asked for.
class Reader {
 public:
  Reader(const fs::path& path, const ReadOptions& options)
      : shown_(path.string()), options_(options), is_file_(!is_folder(path)) {
    const fs::path full = (fs::absolute(path) / "").lexically_normal().parent_path();
    source_ = find_source(is_present(full) ? full : path);
    data_.format = source_.format;
    const fs::path folder = is_file_ ? full.parent_path() : full;
    for (const fs::path& near : {folder, is_file_ ? folder.parent_path() : folder}) {
      const fs::path file = near / "skeleton.yaml";
      if (options_.skeleton_file.empty() && is_present(file)) options_.skeleton_file = file;
      if (!folder.filename().string().starts_with("annotation")) break;
    }
  }

  // The split of that name or role; among several, AP-10K's split 1 or Animal Kingdom's P1.
  const Split* find(const std::string& name) const {
    std::vector<const Split*> found;
    for (const Split& split : source_.splits) {
      if (split.name == name) return &split;
      if (role_of(split.name) == name) found.push_back(&split);
    }
    for (const Split* split : found) {
      if (found.size() == 1 || split->name.ends_with("split1") || split->name.starts_with("ak_P1/"))
        return split;
    }
    require_input(found.empty(),
                  "{}: has several {} splits; name one of them, or give its file: {}", shown_, name,
                  names());
    return nullptr;
  }

  const Split& named(const std::string& name) const {
    const Split* split = find(name);
    if (!split)
      reject("{}: has no split '{}'; name one of these, or give its file: {}", shown_, name,
             names());
    return *split;
  }

  const Split& training_split(const std::string& name = "") const {
    if (name.empty() && source_.splits.size() == 1) return source_.splits[0];
    return named(name.empty() ? "train" : name);
  }

  // The split whose name is that of `train` with another role, or else the usual one of that role.
  const Split* partner(const Split& train, const std::string& role) const {
    std::string name = train.name;
    const size_t place = name.find("train");
    const Split* split = place == name.npos ? nullptr : find(name.replace(place, 5, role));
    if (!split) split = find(role);
    return split == &train ? nullptr : split;
  }

  // Animal Kingdom has no validation split, and its papers report the test split.
  std::string validation_role() const {
    return source_.format == "Animal Kingdom" ? "test" : "val";
  }

  void add_training(const std::string& train, const std::string& val) {
    const Split& first = training_split(train);
    if (const Split* second = val.empty() ? partner(first, validation_role()) : &named(val)) {
      add(read(first));
      add(read(*second));
    } else {
      for (PoseSet& part : hold_out(first)) add(std::move(part));
    }
    if (data_.splits[0].skeleton.mirror || !options_.skeleton_file.empty()) return;
    data_.findings.warnings.push_back(
        shown_ +
        ": the names do not tell left from right, so pictures are never mirrored; to allow it, "
        "give flip_pairs in a skeleton.yaml");
  }

  void add_scoring(const std::string& name) {
    const Split& first = source_.splits[0];
    const bool is_alone = source_.splits.size() == 1;
    if (name.empty() && is_alone &&
        (has_extension(shown_, ".json .csv") || role_of(first.name) == "test")) {
      return add(read(first));
    }
    // Without validation labels, "train" and "val" are the parts that training makes.
    const bool is_made = text::is_one_of(name, "train val") || name.empty();
    if (is_made && !find(validation_role()))
      return add(std::move(hold_out(training_split())[name != "train"]));
    add(read(named(name.empty() || name == "val" ? validation_role() : name)));
  }

  void add_all() {
    if (!find("train") && (find("val") || find("test"))) {
      for (const char* role : {"val", "test"}) {
        if (const Split* split = find(role)) add(read(*split));
      }
      return;
    }
    add_training("", "");
    const Split* test = partner(training_split(), "test");
    if (test && validation_role() != "test") add(read(*test));
  }

  PoseData finish() {
    const PoseSet& first = data_.splits[0];
    FileNotes notes(shown_, data_.findings);
    if (data_.splits.size() > 1) {
      std::set<std::string_view> trained;
      for (const PoseImage& image : first.images) trained.insert(image.path.native());
      for (const PoseImage& image : data_.splits[1].images) {
        if (!trained.contains(image.path.native())) continue;
        notes.warn(image.name, fmt::format("is in both {} and {}, which flatters the scores",
                                           first.name, data_.splits[1].name));
      }
    }
    std::set<std::string> said;  // one file may describe several splits
    std::erase_if(data_.findings.warnings,
                  [&](const std::string& warning) { return !said.insert(warning).second; });
    return std::move(data_);
  }

 private:
  std::string names() const {
    return text::join(source_.splits, ", ", [](const Split& split) { return split.name; });
  }

  PoseSet read(const Split& split) {
    PoseSet set = split.read(data_.findings);
    set.name = split.name;
    if (!options_.skeleton_file.empty()) labels::apply_skeleton_file(options_.skeleton_file, set);
    return set;
  }

  std::array<PoseSet, 2> hold_out(const Split& split) {
    FileNotes notes(shown_, data_.findings);
    data_.held_out = true;
    return labels::hold_out(read(split), notes);
  }

  void add(PoseSet set) {
    if (!data_.splits.empty()) {
      adopt_skeleton(set, data_.splits[0].skeleton, data_.findings);
    }
    FileNotes notes(fmt::format("{} ({})", shown_, set.name), data_.findings);
    labels::check_and_repair(set, options_.pictures, notes, data_.findings);
    data_.splits.push_back(std::move(set));
  }

  std::string shown_;
  ReadOptions options_;
  bool is_file_;
  Source source_;
  PoseData data_;
};

}  // namespace

std::vector<int> PoseSet::usable() const {
  std::vector<int> indices;
  for (size_t i = 0; i < instances.size(); ++i) {
    if (!instances[i].crowd && count_labelled(instances[i].pose) > 0) indices.push_back(i);
  }
  return indices;
}

Box PoseSet::crop_box(int instance) const {
  const Box& box = instances[instance].box;
  const PoseImage& image = images[instances[instance].image];
  const double x = std::max(0.0, box.x), y = std::max(0.0, box.y);
  const Box cut{x, y, std::min(image.width - 1 - x, box.width - 1),
                std::min(image.height - 1 - y, box.height - 1)};
  return cut.empty() ? box : cut;
}

const std::vector<double>& PoseSet::sigmas(int category) const {
  return categories[category].sigmas.empty() ? skeleton.sigmas : categories[category].sigmas;
}

PoseData read_for_training(const fs::path& path, const std::string& train, const std::string& val,
                           const ReadOptions& options) {
  Reader reader(path, options);
  reader.add_training(train, val);
  return reader.finish();
}

PoseData read_for_scoring(const fs::path& path, const std::string& split,
                          const ReadOptions& options) {
  Reader reader(path, options);
  reader.add_scoring(split);
  return reader.finish();
}

PoseData read_for_checking(const fs::path& path, const ReadOptions& options) {
  Reader reader(path, options);
  reader.add_all();
  return reader.finish();
}

void adopt_skeleton(PoseSet& set, const Skeleton& skeleton, Findings& findings) {
  const Skeleton own = std::exchange(set.skeleton, skeleton), by_prompt{.names = skeleton.prompts};
  FileNotes notes("split " + set.name, findings);
  std::vector<int> moved;  // the new index of each old keypoint
  for (int k = 0; k < own.size(); ++k) {
    int index = skeleton.find(own.names[k]);
    if (index < 0) index = by_prompt.find(own.prompts[k]);  // "L_Eye" is "left_eye"
    moved.push_back(std::ranges::contains(moved, index) ? -1 : index);
    if (moved[k] < 0)
      notes.warn(own.names[k], "is not among the trained keypoints, and is left out");
  }
  require_input(
      std::ranges::count(moved, -1) < own.size(),
      "split {}: none of its keypoints ({}) is among those trained ({}); rename them in a "
      "skeleton.yaml",
      set.name, text::join(own.names), text::join(skeleton.names));
  for (int k = 0; k < skeleton.size(); ++k) {
    if (!std::ranges::contains(moved, k))
      notes.warn(skeleton.names[k], "has no labels here, and is not scored");
  }
  const auto reorder = [&](const auto& from, auto to) {
    for (int k = 0; k < own.size(); ++k) {
      if (moved[k] >= 0) to[moved[k]] = from[k];
    }
    return to;
  };
  for (Instance& instance : set.instances)
    instance.pose = reorder(instance.pose, Pose(skeleton.size()));
  if (own.sigmas_known) {
    set.skeleton.sigmas = reorder(own.sigmas, skeleton.sigmas);
    set.skeleton.sigmas_known = true;
  }
  for (Category& category : set.categories) {
    if (!category.sigmas.empty()) category.sigmas = reorder(category.sigmas, skeleton.sigmas);
    for (int& index : category.file_order) index = index < 0 ? -1 : moved[index];
    if (category.file_order.empty()) category.file_order = moved;
  }
}

}  // namespace ppap
