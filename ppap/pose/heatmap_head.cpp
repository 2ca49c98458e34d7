#include "ppap/pose/heatmap_head.h"

namespace ppap::pose {

HeatmapHead::HeatmapHead(const Scope& scope, const HeadConfig& config)
    : final_layer_(scope / "final_layer", config.width, config.keypoints,
                   {.bias = true, .init = config.init}) {
  const Scope layers = scope / "deconv_layers";
  const ConvOptions doubling{.kernel = 4, .stride = 2, .padding = 1, .init = config.init};
  for (int stage = 0; stage < config.stages; ++stage) {
    const int inputs = stage == 0 ? config.inputs : config.width;
    // CLAMP's checkpoints number each ReLU too.
    stages_.push_back({ConvTranspose2d(layers / (3 * stage), inputs, config.width, doubling),
                       BatchNorm(layers / (3 * stage + 1), config.width)});
  }
}

Tensor HeatmapHead::operator()(Tensor x) const {
  for (const Stage& stage : stages_) x = stage.norm.relu(stage.upsample(x));
  return final_layer_(x);
}

}  // namespace ppap::pose
