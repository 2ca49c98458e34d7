// What a run resumes from: weights, optimiser and state in one file, under a checksum.
#pragma once

#include "ppap/pose/model_file.h"

namespace ppap::pose {

/// Where a run stands. Data order, augmentation and noise follow from the seed and the step.
struct RunState {
  int64_t step = 0;
  int64_t steps = 0;      // 0 while a time budget has not yet been turned into steps
  double seconds = 0;     // spent so far
  int64_t best_step = 0;  // that of the saved model, if periodic validation chose one
  double best_ap = 0;
  int64_t log_bytes = 0;
  std::string clip_hash, data_hash;  // what the run was started on

  void bind(Settings& settings);
};

/// Of the keypoints' names and the labels of `instances`.
std::string hash_labels(const PoseSet& set, const std::vector<int>& instances);

struct Checkpoint {
  TensorFile file;
  fs::path path;

  /// On the CPU it shares memory with the model, so save it before the next step.
  static TensorFile of(const Learner& learner, const Optimizer& optimizer, const RunState& state);
  /// A file that is cut short, altered or of a newer version is an InputError.
  static Checkpoint open(const fs::path& path);
  /// It must agree with the hashes that `state` comes with.
  void restore(const Learner& learner, Optimizer& optimizer, RunState& state) const;
};

}  // namespace ppap::pose
