// Crops and labels stacked into the tensors that the model takes.
#pragma once

#include "data/image_cache.h"
#include "ppap/pose/recipe.h"

namespace ppap::pose {

/// u8 [B, size, size, 3].
Tensor stack_crops(const std::vector<Image>& crops);

/// `images` and then their mirror images, for the flip test. Both are dense and on the CPU.
Tensor with_mirror_images(const Tensor& images);

/// "images", "points" [B, K, 2], "centres" [B, K, 2] and "weights" [B, K].
TensorMap stack_samples(std::vector<Sample> samples);

/// The batches of a training run. `set` must outlive it, and any thread may call it.
class TrainingBatches {
 public:
  TrainingBatches(const PoseSet& set, const Recipe& recipe, const CropConfig& crop);

  /// This rank's share of the step's batch, as from `stack_samples`.
  TensorMap operator()(int64_t step);

  const std::vector<int> instances;
  const BatchOrder order;

 private:
  const PoseSet& set_;
  CropConfig crop_;
  Augmentation augmentation_;
  ImageCache cache_;
};

/// Threads that make batches ahead of time. On the CPU they would only take turns with the kernels,
/// so there the compute threads make each batch together, between steps.
int loader_threads(Device device);

}  // namespace ppap::pose
