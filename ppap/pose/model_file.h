// The model file, as docs/files.md describes it.
#pragma once

#include "ppap/common/file_format.h"
#include "ppap/pose/learner.h"
#include "ppap/pose/predictor.h"

namespace ppap::pose {

void save_model(const fs::path& path, const Learner& learner, const Recipe& recipe,
                const Skeleton& skeleton, const std::string& clip_hash);

/// A trained model before it is put on a device.
struct SavedModel {
  ModelConfig config;
  ClipConfig towers;
  Skeleton skeleton;
  Source weights;
  std::string recipe, clip_hash;  // what it was trained with, if ppap trained it

  /// A model file, a run folder, or a checkpoint that CLAMP's own code trained. Only the last needs
  /// CLIP's vocabulary, by default from the hub.
  static SavedModel open(const fs::path& path, const fs::path& vocabulary = {});
};

SavedModel read_clamp_checkpoint(const fs::path& path, const fs::path& vocabulary);

/// A trained model, frozen on a device and ready to predict. Until its first prediction it reads
/// the file, which may be moved or replaced but not overwritten in place.
class Model {
 public:
  /// `seed` is for sampling at test time.
  Model(const SavedModel& saved, Device device, DType dtype, const PredictOptions& options = {},
        uint64_t seed = 0);
  const Predictor* operator->() const { return &predictor_; }
  const Predictor& operator*() const { return predictor_; }

 private:
  Params params_;
  Network network_;
  Predictor predictor_;
};

}  // namespace ppap::pose
