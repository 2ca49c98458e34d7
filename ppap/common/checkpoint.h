// What a run resumes from: weights, optimiser and state in one file, under a checksum.
#pragma once

#include "nn/optimizer.h"
#include "ppap/common/file_format.h"
#include "ppap/common/settings.h"

namespace ppap {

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

struct Checkpoint {
  TensorFile file;
  fs::path path;

  /// On the CPU it shares memory with the model, so save it before the next step.
  static TensorFile of(const FileFormat& format, TensorMap weights, const Optimizer& optimizer,
                       const RunState& state);
  /// A file that is cut short, altered or of a newer version is an InputError.
  static Checkpoint open(const FileFormat& format, const fs::path& path);
  /// Returns the weights to load. It must agree with the hashes that `state` comes with.
  Source restore(Optimizer& optimizer, RunState& state) const;
};

}  // namespace ppap
