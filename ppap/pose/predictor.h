// Poses from a network: crops, the flip test and peaks on the device, and refinement on the host.
#pragma once

#include "data/metrics.h"
#include "ppap/pose/network.h"
#include "tensor/capture.h"

namespace ppap::pose {

struct PredictOptions {
  int batch = 0;  // animals at a time; 0 suits the device
  bool flatten_scores = false;
  bool int8 = false;  // for the frozen linear layers of the image tower, on the CPU
};

/// While one lives, the network is out of training mode and its weights must not change.
class Predictor {
 public:
  /// `encodings` [K, Np, E] may be on any device. They are absent for the plain method.
  Predictor(const Network& network, const Tensor& encodings, const Skeleton& skeleton,
            const PredictOptions& options = {});
  Predictor(const Predictor&) = delete;
  ~Predictor();

  /// Wide [B, N, N, K], after the flip test, for u8 crops [B, size, size, 3] on the CPU.
  Tensor heatmaps(const Tensor& crops) const;
  /// The pose in each of those crops, in the picture that its frame was cut from.
  std::vector<Pose> poses(const Tensor& crops, const std::vector<Frame>& frames) const {
    return begin_poses(crops, frames)();
  }
  /// The same in two halves. Begin the next batch before ending this one, and a GPU never waits.
  std::function<std::vector<Pose>()> begin_poses(const Tensor& crops,
                                                 std::vector<Frame> frames) const;

  /// Wide [B, G, G, K]: how like each prompt the crops' features are. Absent for the plain method.
  Tensor score_maps(const Tensor& crops) const;

  const CropConfig& crop() const { return network_.crop(); }
  int batch() const { return options_.batch; }

  /// A prediction for each of `instances`. A picture that cannot be read becomes a problem, and its
  /// instances get none.
  std::vector<Prediction> predict(const PoseSet& set, const std::vector<int>& instances,
                                  Findings& findings) const;

  struct Evaluation {
    std::vector<Prediction> predictions;
    Scores scores;
  };
  /// Predicts from the true boxes, suppresses duplicates, and scores. Every rank calls it,
  /// does a share of the work, and gets the whole result.
  Evaluation evaluate(const PoseSet& set) const;

 private:
  Tensor inputs(const Tensor& crops) const;
  Tensor run(const Tensor& inputs) const;

  const Network& network_;
  PredictOptions options_;
  bool was_training_;
  PromptState state_;
  Tensor unmirror_;  // i32 [N K]; absent without the flip test
  StepFunction find_peaks_;
};

/// Every rank's predictions, by rank. Every rank calls it.
std::vector<Prediction> gather_predictions(const std::vector<Prediction>& own, int keypoints);

}  // namespace ppap::pose
