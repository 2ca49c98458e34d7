// Labelled poses in memory, whichever tool wrote them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/findings.h"
#include "data/skeleton.h"
#include "tensor/file.h"

namespace ppap {

struct PoseImage {
  int64_t id = 0;    // COCO's image_id
  std::string name;  // as the labels give it, with forward slashes
  fs::path path;
  int width = 0, height = 0;  // 0 if neither the labels nor the picture told
  std::string video;          // the recording that it is a frame of, if the format tells
};

struct Category {
  int64_t id = 1;  // COCO's category_id
  std::string name = "animal";
  std::vector<double> sigmas;  // its own OKS sigmas; if empty, the skeleton's
  /// The skeleton's index (or -1) of each keypoint that its label file lists, as COCO results must
  /// follow that order. If empty, the file has the skeleton's order.
  std::vector<int> file_order;
};

struct Instance {
  int image = 0, category = 0;  // indices into the set's lists
  Box box;
  double area = 0;
  Pose pose;
  bool crowd = false;
};

/// One split of a data set.
struct PoseSet {
  std::string name;
  Skeleton skeleton;
  std::vector<Category> categories;
  std::vector<PoseImage> images;
  std::vector<Instance> instances;  // with crowds and unlabelled animals, which AP must see
  bool boxes_from_points = false;   // some boxes were derived from the labelled points

  /// The indices of the instances to train on or to predict: labelled, and not crowds.
  std::vector<int> usable() const;
  /// The box that an instance's crop is framed on: its own, cut to the picture.
  Box crop_box(int instance) const;
  const std::vector<double>& sigmas(int category) const;
};

/// The splits share one skeleton. Callers print the warnings and call reject_problems().
struct PoseData {
  std::string format;
  std::vector<PoseSet> splits;
  Findings findings;
  bool held_out = false;  // the labels had no validation split, so one was made
};

struct ReadOptions {
  /// Overrides names, prompts, pairs, edges and sigmas. By default, a skeleton.yaml beside the
  /// data.
  fs::path skeleton_file;
  /// How closely the pictures are checked. Only decoding finds a damaged one.
  enum class Pictures { ignore, headers, decode } pictures = Pictures::decode;
};

// `path` is a data set's folder or one label file. Splits have names such as "val", "val-split2"
// and "ak_P3_fish/test"; an empty name asks for the usual one. What cannot be read at all throws
// InputError, and everything else is listed in the findings.

/// Two splits: training, then validation. Without validation labels, a fixed part of the training
/// pictures is held out.
PoseData read_for_training(const fs::path& path, const std::string& train = "",
                           const std::string& val = "", const ReadOptions& options = {});

/// One split: by default a folder's validation split, or all of a single file.
PoseData read_for_scoring(const fs::path& path, const std::string& split = "",
                          const ReadOptions& options = {});

/// The usual training, validation and test splits, as far as they exist.
PoseData read_for_checking(const fs::path& path, const ReadOptions& options = {});

/// Puts the poses of `set` in the order of a model's skeleton, joining by name. Keypoints that the
/// labels lack are unlabelled, and the labels' own sigmas are kept. No name in common is an
/// InputError.
void adopt_skeleton(PoseSet& set, const Skeleton& skeleton, Findings& findings);

/// Writes a COCO keypoints file.
void write_coco(const fs::path& path, const PoseSet& set);

}  // namespace ppap
