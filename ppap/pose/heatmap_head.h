// From a grid of features to one heatmap for each keypoint.
#pragma once

#include "nn/layers.h"

namespace ppap::pose {

struct HeadConfig {
  int inputs = 0, width = 0, stages = 0, keypoints = 0;
  /// From PyTorch's much larger default, a short run learns next to nothing.
  std::optional<Init> init = Init::normal(0.001);
};

/// Each stage doubles the side: transposed convolution, batch norm, ReLU. A 1x1 convolution ends
/// it.
class HeatmapHead {
 public:
  HeatmapHead(const Scope& scope, const HeadConfig& config);
  /// [B, G, G, inputs] to [B, N, N, K].
  Tensor operator()(Tensor x) const;

 private:
  struct Stage {
    ConvTranspose2d upsample;
    BatchNorm norm;
  };
  std::vector<Stage> stages_;
  Conv2d final_layer_;
};

}  // namespace ppap::pose
