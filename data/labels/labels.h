// What the readers of the label formats share. A new format adds one find_ function, and a line to
// find_source() in data/pose_data.cpp.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "data/json.h"
#include "data/paths.h"
#include "data/pose_data.h"

namespace ppap::labels {

/// A reader fills in what its file says. Missing sizes, boxes and areas are left at zero.
struct Split {
  std::string name;
  std::function<PoseSet(Findings&)> read;
};

struct Source {
  std::string format;
  std::vector<Split> splits;  // none if the path is not of this format
};

/// `path` is a file or a folder.
Source find_coco(const fs::path& path);
Source find_deeplabcut(const fs::path& path);
Source find_yolo(const fs::path& path);

/// Animal Kingdom's original form. The pictures get names, and no paths yet.
PoseSet read_animal_kingdom(const json::Value& records, FileNotes& notes);

/// The index in `all` of each of `names`, which are appended if they are new.
std::vector<int> join_names(std::vector<std::string>& all, const std::vector<std::string>& names);
/// "point 1", "point 2" and so on, for files that name no keypoint.
std::vector<std::string> numbered_names(size_t count);
/// A label, masked unless its flag is positive and its position is a real one.
Keypoint label(std::optional<double> x, std::optional<double> y, double flag);
/// COCO's [x, y, width, height], or an empty box.
Box read_box(const json::Value& numbers);

/// Pairs of a file's keypoints, counted from `base`, as indices from `order`. Bad ones are skipped.
std::vector<IndexPair> read_pairs(const json::Value& list, const std::vector<int>& order, int base);

/// Applies the overrides of a skeleton file.
void apply_skeleton_file(const fs::path& path, PoseSet& set);

/// Checks the pictures, and fills in sizes, boxes and areas.
void check_and_repair(PoseSet& set, ReadOptions::Pictures depth, FileNotes& notes,
                      Findings& findings);

/// A training and a validation split, such that neighbouring video frames stay together.
std::array<PoseSet, 2> hold_out(const PoseSet& set, FileNotes& notes);

}  // namespace ppap::labels
