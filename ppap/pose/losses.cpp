#include "ppap/pose/losses.h"

namespace ppap::pose {
namespace {

/// 0, 1, ..., count - 1 as [count, 1], of the type and on the device of `like`.
Tensor column_of_indices(int64_t count, const Tensor& like) {
  return reshape(arange(count, like.dtype(), like.device()), {count, 1});
}

Tensor identity(int64_t size, const Tensor& like) {
  const Tensor indices = column_of_indices(size, like);
  return equal(indices, transpose(indices));
}

Tensor truncated(const Tensor& x) { return cast(cast(x, DType::i32), x.dtype()); }

}  // namespace

Tensor target_maps(const Tensor& centres, const CropConfig& crop, DType dtype) {
  const int64_t batch = centres.size(0), keypoints = centres.size(1), side = crop.heatmap_size;
  // A 2-D Gaussian is the product of two 1-D ones, which are [2, B, N, K] together.
  const Tensor centre = reshape(contiguous(permute(centres, {2, 0, 1})), {2, batch, 1, keypoints});
  const Tensor cells = column_of_indices(side, centres);
  const Tensor window = less(abs(cells - truncated(centre + 0.5)), crop.target_radius() + 0.5);
  const Tensor bell = exp(squared_difference(cells, centre) * (-0.5 / (crop.sigma * crop.sigma)));
  const Tensor axes = cast(bell * window, dtype);
  return reshape(select(axes, 0, 0), {batch, 1, side, keypoints}) *
         reshape(select(axes, 0, 1), {batch, side, 1, keypoints});
}

Tensor heatmap_loss(const Tensor& maps, const Targets& targets) {
  const int64_t batch = maps.size(0), side = maps.size(1);
  // Summing down the columns first keeps the inner axis N K long, in the gradient too.
  const Tensor errors = reshape(squared_difference(maps, targets.maps), {batch, side, -1});
  const Tensor columns = reshape(sum(errors, 1), {batch, side, -1});
  return mean(sum(columns, 1) * targets.weights) / (side * side);
}

Tensor feature_loss(const Tensor& embeddings, const Tensor& prompts, const Tensor& points,
                    const Tensor& weights, const Tensor& logit_scale, int image_size) {
  const int64_t batch = points.size(0), keypoints = points.size(1), tokens = embeddings.size(1);
  const double grid = std::round(std::sqrt(tokens - 1));

  const Tensor axes = contiguous(permute(points, {2, 0, 1}));
  const Tensor inside = less(axes, image_size) - less(axes, 0.0);
  const Tensor counted = weights * select(inside, 0, 0) * select(inside, 0, 1);
  const Tensor cell = truncated(clamp(axes * grid / image_size, 0, grid - 1));
  // Each picture's row 0 is its global embedding. Row -1 reads as zeros.
  const Tensor before =
      column_of_indices(batch, points) * tokens + select(cell, 0, 1) * grid + select(cell, 0, 0);
  const Tensor rows = cast((before + 2.0) * counted - 1.0, DType::i32);
  const Tensor features = widen(gather(reshape(embeddings, {batch * tokens, -1}), rows));

  const Tensor logits = matmul(features, transpose(unit(prompts))) * exp(logit_scale);
  const Tensor both_ways = log_softmax(logits) + log_softmax(transpose(logits));
  const Tensor diagonal = identity(keypoints, points) * reshape(counted, {batch, keypoints, 1});
  return sum(both_ways * diagonal) / (-2.0 * batch * keypoints);
}

Tensor diversity_loss(const Tensor& templates) {
  const Tensor rows = unit(templates);
  return sum(squared_difference(matmul(rows, transpose(rows)), identity(rows.size(0), rows)));
}

}  // namespace ppap::pose
