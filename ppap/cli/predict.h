// What the two halves of `ppap predict` share: pictures in predict.cpp, video in predict_video.cpp.
#pragma once

#include "data/boxes.h"
#include "ppap/cli/model_options.h"

namespace ppap::cli {

struct PredictArguments {
  ModelOptions model;
  std::vector<fs::path> inputs;
  fs::path out;
  std::string boxes = "track", format = "coco";
  double min_score = -1;  // if not given
  int smooth = 1;
  double cutoff = 0.2;
  bool draw = false;

  bool boxes_from_file() const { return boxes != "track" && boxes != "whole"; }
  fs::path drawn() const { return out / "drawn"; }
  /// The results file for `stem`, in the chosen format. It must not be the file of boxes.
  fs::path results(const fs::path& stem) const;
};

/// Each file's path below the folder that they all share, so that equal names cannot collide.
std::vector<fs::path> short_names(const std::vector<fs::path>& files);

/// Divides `videos` among the ranks, and gives each rank a summary of every video that was done.
/// The others become problems.
std::vector<Json> predict_videos(const PredictArguments& in, const std::vector<fs::path>& videos,
                                 const pose::SavedModel& saved, const pose::Model& model,
                                 DType dtype, Findings& findings);

}  // namespace ppap::cli
