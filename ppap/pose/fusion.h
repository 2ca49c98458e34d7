// Joins the score maps of PPAP's Ns samples into one for each keypoint.
#pragma once

#include "nn/layers.h"
#include "ppap/pose/model_config.h"

namespace ppap::pose {

struct Targets {
  Tensor maps;     // [B, N, N, K]
  Tensor weights;  // [B, K], 0 or 1
};

class Fusion {
 public:
  Fusion(const Scope& scope, const ModelConfig& config, int keypoints, int grid);

  /// [B, G, G, Ns K] to [B, G, G, K]. Only heuristic fusion reads the targets, if there are any.
  Tensor operator()(const Tensor& maps, const Targets& targets) const;

 private:
  /// q' = Q + softmax(Q (X Wk)^T / sqrt(d)) (X Wv) Wa, with Q = q Wq.
  struct AttentionLayer {
    AttentionLayer(const Scope& scope, int width);
    Tensor operator()(const Tensor& query, const Tensor& maps) const;
    Linear q, k, v, out;
  };

  Tensor heuristic(const Tensor& maps, const Targets& targets) const;
  Tensor attended(const Tensor& maps) const;

  FusionKind kind_;
  int samples_, keypoints_, grid_;
  std::optional<Conv2d> ensemble_;
  Tensor query_;
  std::vector<AttentionLayer> layers_;
};

}  // namespace ppap::pose
