#include "ppap/pose/distribution.h"

namespace ppap::pose {
namespace {

LinearOptions small() { return {.init = Init::normal(0.02)}; }

}  // namespace

PromptDistribution::PromptDistribution(const Scope& scope, const ModelConfig& config, int width)
    : scope_(scope),
      config_(config),
      mean_mlp_norm_(scope / "mean_mlp_norm", width),
      mean_attention_norm_(scope / "mean_attn_norm", width),
      variance_mlp_norm_(scope / "variance_mlp_norm", width),
      variance_attention_norm_(scope / "variance_attn_norm", width),
      memory_norm_(scope / "memory_norm", width),
      mean_mlp_(scope / "mean_mlp", width, math::QuickGelu{}, small()),
      variance_mlp_(scope / "variance_mlp", width, math::QuickGelu{}, small()),
      mean_attention_(scope / "mean_attn", width, config.prompt_heads, small().init),
      variance_attention_(scope / "variance_attn", width, config.prompt_heads,
                          {.inputs = small(), .output = small()}) {}

PromptState PromptDistribution::prepare(const Tensor& encodings) const {
  // Template by template, as the samples are stacked. Attention does not see the order.
  const Tensor stacked = transpose(encodings, 0, 1);
  const Tensor prompts = reshape(stacked, {1, -1, stacked.size(2)});
  Tensor mean =
      widen(mean_mlp_(mean_mlp_norm_(prompts))) + mean_attention_(mean_attention_norm_(prompts));
  if (config_.mean_residual) mean = mean + prompts;
  const Tensor from_text =
      widen(variance_mlp_(variance_mlp_norm_(prompts))) + config_.initial_log_variance;
  return {.mean = reshape(mean, stacked.shape()),
          .query = variance_attention_norm_(prompts),
          .log_variance = reshape(from_text, stacked.shape())};
}

Tensor PromptDistribution::log_variance(const PromptState& state, const Tensor& memory) const {
  const Tensor from_picture = variance_attention_(state.query, memory_norm_(memory));
  const Shape shape{memory.size(0), config_.templates, -1, memory.size(2)};
  return clamp(reshape(from_picture, shape) + state.log_variance, -10, 10);
}

/// [..., Np, K, E] to [..., Ns, K, E].
Tensor PromptDistribution::for_each_sample(const Tensor& x) const {
  const int rounds = config_.samples / config_.templates;
  if (rounds == 1) return x;
  return concat(std::vector<Tensor>(rounds, x), -3);
}

Tensor PromptDistribution::sample(const Tensor& mean, const Tensor& log_variance) const {
  return sample_gaussian(scope_, for_each_sample(mean), for_each_sample(log_variance));
}

Tensor PromptDistribution::expected_direction(const Tensor& mean,
                                              const Tensor& log_variance) const {
  const Tensor power = sum(square(mean), -1, true) + sum(exp(log_variance), -1, true);
  return for_each_sample(mean * rsqrt(power));
}

}  // namespace ppap::pose
