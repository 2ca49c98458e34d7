// Predicted poses, the boxes that they start from, and their files.
#pragma once

#include "data/pose_data.h"

namespace ppap {

struct Prediction {
  int image = 0, category = 0;  // indices into the set's lists
  Pose pose;
  double score = 0;
  Box box;                  // what the crop was framed on; may be empty in another tool's results
  int instance = -1;        // the instance whose box that was, if known
  bool suppressed = false;  // a duplicate: left out of AP and of files, but not out of PCK
};

/// The prediction of `pose` from the box of `set.instances[instance]`. Its score is the mean of the
/// confidences above 0.2.
Prediction prediction_for(const PoseSet& set, int instance, Pose pose);

/// In each picture, by falling score, marks poses whose OKS with a kept one is over 0.9. The area
/// is the mean of the two frames', whose sides are `padding` times their boxes' longer sides.
void suppress_duplicates(std::vector<Prediction>& predictions, const Skeleton& skeleton,
                         double padding);

// Sets to predict on. Their instances have boxes and no labels: predict all, not just usable().
// Pictures that cannot be read are left out, and listed as problems.

/// One instance for each picture, whose box is the whole of it.
PoseSet whole_pictures(const std::vector<fs::path>& pictures, const Skeleton& skeleton,
                       Findings& findings);

/// The boxes that a COCO or CSV file gives for `pictures`. They join by file name
/// or, in detections that have none, by the number that a picture is named with.
PoseSet boxed_pictures(const std::vector<fs::path>& pictures, const fs::path& boxes,
                       const Skeleton& skeleton, Findings& findings);

/// Reads COCO keypoint results for `truth`, as they are.
std::vector<Prediction> read_coco_results(const fs::path& path, const PoseSet& truth);

/// COCO keypoint results, each also with its picture's `file_name`.
void write_coco_results(const fs::path& path, const PoseSet& set,
                        const std::vector<Prediction>& predictions);

/// A row for each keypoint: image, animal, keypoint, x, y, confidence.
void write_tidy_csv(const fs::path& path, const PoseSet& set,
                    const std::vector<Prediction>& predictions);

/// DeepLabCut's layout: a row for each picture under three header rows, or four if some picture
/// has several animals.
void write_dlc_csv(const fs::path& path, const PoseSet& set,
                   const std::vector<Prediction>& predictions);

}  // namespace ppap
