#include "ppap/pose/network.h"

namespace ppap::pose {

Network::Network(const Scope& root, const Clip& clip, const ModelConfig& config, int keypoints,
                 const NetworkOptions& options)
    : root_(root),
      config_(config),
      crop_(config.crop(clip.config)),
      tower_(root / "clip", clip,
             {.size = config.image_size,
              .projection = config.has_prompts(),
              .double_class_token = true,
              .drop_path = options.drop_path,
              .blocks = config.blocks,
              .frozen_blocks = options.frozen_blocks,
              .recompute = options.recompute}),
      head_(root / "keypoint_head",
            {.inputs = tower_.channels() + (config.has_prompts() ? keypoints : 0),
             .width = config.head_width,
             .stages = config.stages(clip.config),
             .keypoints = keypoints}) {
  if (config.method == Method::ppap) {
    distribution_.emplace(root / "distribution", config, clip.config.embedding);
    fusion_.emplace(root / "fusion", config, keypoints, tower_.grid());
  } else if (config.method == Method::clamp) {
    decoder_.emplace(root, config, clip.config.embedding, options.decoder_dropout);
  }
}

PromptState Network::prepare(const Tensor& encodings) const {
  if (distribution_) return distribution_->prepare(cast(encodings, root_.dtype()));
  if (decoder_) return decoder_->prepare(cast(encodings, root_.dtype()));
  return {};
}

/// S'[b, y, x, s K + k] = unit(V[b, y, x]) . unit(z[b, s, k]), fused over s.
Network::Outputs Network::match_prompts(const Tensor& memory, const PromptState& state,
                                        const Targets& targets) const {
  const int64_t batch = memory.size(0), width = memory.size(2), grid = tower_.grid();
  Outputs out{.embeddings = cast(unit(memory), root_.dtype())};
  Tensor directions;
  if (decoder_) {
    out.prompts = reshape((*decoder_)(state, memory), {batch, 1, -1, width});
  } else if (distribution_) {
    out.log_variance = distribution_->log_variance(state, memory);
    if (root_.training() || config_.sample_at_test) {
      out.prompts = distribution_->sample(state.mean, out.log_variance);
    } else {
      directions = distribution_->expected_direction(state.mean, out.log_variance);
    }
  }
  if (out.prompts) directions = unit(out.prompts);

  const Tensor cells = slice(out.embeddings, 1, 1, grid * grid);
  directions = reshape(cast(directions, root_.dtype()), {batch, -1, width});
  out.scores = reshape(matmul(cells, transpose(directions)), {batch, grid, grid, -1});
  if (fusion_) out.scores = (*fusion_)(out.scores, targets);
  return out;
}

Network::Outputs Network::operator()(const Tensor& images, const PromptState& state,
                                     const Targets& targets, bool flatten_scores) const {
  const Tensor trunk = tower_.trunk(images);
  if (!config_.has_prompts()) return {.heatmaps = head_(tower_.features(trunk))};

  Outputs out = match_prompts(tower_.memory(trunk), state, targets);
  if (flatten_scores) {
    const Tensor means = mean(mean(out.scores, 1, true), 2, true);
    out.scores = expand(cast(means, root_.dtype()), out.scores.shape());
  }
  out.heatmaps = head_(concat({tower_.features(trunk), out.scores}, -1));
  return out;
}

}  // namespace ppap::pose
