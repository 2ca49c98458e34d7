// Crops and labels stacked into the tensors that the model takes.
#pragma once

#include "data/crop.h"
#include "tensor/tensor.h"

namespace ppap::pose {

/// u8 [B, size, size, 3].
Tensor stack_crops(const std::vector<Image>& crops);

/// `images` and then their mirror images, for the flip test. Both are dense and on the CPU.
Tensor with_mirror_images(const Tensor& images);

/// "images", "points" [B, K, 2], "centres" [B, K, 2] and "weights" [B, K].
TensorMap stack_samples(std::vector<Sample> samples);

/// Threads that make batches ahead of time. On the CPU they would only take turns with the kernels,
/// so there the compute threads make each batch together, between steps.
int loader_threads(Device device);

}  // namespace ppap::pose
