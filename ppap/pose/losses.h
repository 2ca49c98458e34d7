// The targets and the loss terms that are particular to poses. All are made on the device.
#pragma once

#include "ppap/pose/fusion.h"

namespace ppap::pose {

/// [B, N, N, K] of `dtype`: a Gaussian at each of `centres` [B, K, 2], cut as `crop` says.
Tensor target_maps(const Tensor& centres, const CropConfig& crop, DType dtype);

/// The mean of (w (maps - target))^2 over all elements, labelled or not.
Tensor heatmap_loss(const Tensor& maps, const Targets& targets);

/// Matches the embedding under each keypoint with that keypoint's prompt, both ways, as CLIP
/// matches pictures and captions.
/// `embeddings` [B, 1 + G G, E] have unit length; `prompts` are [B, K, E]; `points` [B, K, 2] are
/// in pixels of a crop of `image_size`; `weights` are [B, K].
Tensor feature_loss(const Tensor& embeddings, const Tensor& prompts, const Tensor& points,
                    const Tensor& weights, const Tensor& logit_scale, int image_size);

/// |U U^T - I|^2, where U holds the unit rows of `templates` [Np, E].
Tensor diversity_loss(const Tensor& templates);

}  // namespace ppap::pose
