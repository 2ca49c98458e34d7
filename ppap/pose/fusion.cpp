#include "ppap/pose/fusion.h"

#include "nn/losses.h"

namespace ppap::pose {
namespace {

LinearOptions small() { return {.bias = false, .init = Init::normal(0.02)}; }

/// The 1x1 filters [K, Ns K, 1, 1] that average each keypoint's samples.
Init averaging(int samples, int keypoints) {
  const int inputs = samples * keypoints;
  std::vector<float> filters(keypoints * inputs);
  for (int input = 0; input < inputs; ++input) {
    filters[input % keypoints * inputs + input] = 1.0F / samples;
  }
  return Init::given(tensor_of(filters, {keypoints, inputs, 1, 1}));
}

}  // namespace

Fusion::AttentionLayer::AttentionLayer(const Scope& scope, int width)
    : q(scope / "q_proj", width, width, small()),
      k(scope / "k_proj", width, width, small()),
      v(scope / "v_proj", width, width, small()),
      out(scope / "proj", width, width, small()) {}

/// `query` [B or 1, K, 1, d] on `maps` [B, K, Ns, d]. With one query and a handful of keys, plain
/// sums cost less than the attention kernel.
Tensor Fusion::AttentionLayer::operator()(const Tensor& query, const Tensor& maps) const {
  const Tensor projected = q(query);
  const Tensor shares = softmax(sum(k(maps) * projected, -1) / std::sqrt(maps.size(3)));
  const Tensor mixed = sum(v(maps) * reshape(shares, maps.shape().with(3, 1)), 2, true);
  return projected + out(mixed);
}

Fusion::Fusion(const Scope& scope, const ModelConfig& config, int keypoints, int grid)
    : kind_(config.fusion), samples_(config.samples), keypoints_(keypoints), grid_(grid) {
  if (kind_ == FusionKind::ensemble) {
    ensemble_.emplace(scope, samples_ * keypoints, keypoints,
                      ConvOptions{.bias = true, .init = averaging(samples_, keypoints)});
  } else if (kind_ == FusionKind::attention) {
    query_ = scope.parameter("query", {keypoints, grid * grid}, Init::normal(0.02));
    for (int layer = 0; layer < 2; ++layer) {
      layers_.emplace_back(scope / "layers" / layer, grid * grid);
    }
  }
}

Tensor Fusion::operator()(const Tensor& maps, const Targets& targets) const {
  if (ensemble_) return (*ensemble_)(maps);
  const Tensor stack = reshape(maps, {-1, grid_ * grid_, samples_, keypoints_});
  const Tensor fused = kind_ == FusionKind::heuristic ? heuristic(stack, targets) : attended(stack);
  return reshape(cast(fused, maps.dtype()), maps.shape().with(3, keypoints_));
}

/// Of `maps` [B, G G, Ns, K], the sample most like its target, or their mean where there is none.
Tensor Fusion::heuristic(const Tensor& maps, const Targets& targets) const {
  if (!targets.maps) return mean(maps, 2);
  const Tensor pooled = average_pool(targets.maps, targets.maps.size(1) / grid_);
  const Tensor scores = widen(maps.detach());
  // The cosine, but for the target's own length, which is the same for every sample.
  const Tensor likeness = sum(scores * reshape(pooled, maps.shape().with(2, 1)), 1) /
                          maximum(sqrt(sum(square(scores), 1)), 1e-12);
  const Tensor chosen = transpose(one_hot(argmax(likeness, 1), samples_, scores.dtype()));
  const Tensor labelled = reshape(targets.weights, {-1, 1, keypoints_});
  const Tensor shares = labelled * chosen + (1.0 - labelled) / samples_;
  return sum(maps * reshape(shares, maps.shape().with(1, 1)), 2);
}

Tensor Fusion::attended(const Tensor& maps) const {
  const Tensor flattened = contiguous(permute(maps, {0, 3, 2, 1}));
  Tensor query = reshape(query_, {1, keypoints_, 1, -1});
  for (const AttentionLayer& layer : layers_) query = layer(query, flattened);
  return transpose(select(query, 2, 0));
}

}  // namespace ppap::pose
