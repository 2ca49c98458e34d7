// PPAP's probabilistic prompts: a Gaussian for each keypoint and template, whose mean comes from
// the text and whose variance also from the picture.
#pragma once

#include "nn/transformer.h"
#include "ppap/pose/model_config.h"

namespace ppap::pose {

/// What a method works out from the prompts' encodings alone, once for any number of pictures.
struct PromptState {
  Tensor mean;          // wide: PPAP's mu [Np, K, E], or CLAMP's Q [1, K, E]
  Tensor query;         // [1, Np K, width]: what attends to the picture
  Tensor log_variance;  // PPAP: the share that comes from the text, [Np, K, E]
};

class PromptDistribution {
 public:
  PromptDistribution(const Scope& scope, const ModelConfig& config, int width);

  /// mu = P + MLP(LN P) + SA(LN P), from encodings P [K, Np, E].
  PromptState prepare(const Tensor& encodings) const;
  /// clamp(MLP(LN P) + CA(LN P, LN M), -10, 10), wide [B, Np, K, E].
  Tensor log_variance(const PromptState& state, const Tensor& memory) const;

  /// z = mu + sigma * noise, [B, Ns, K, E]. Sample s comes from template s mod Np.
  Tensor sample(const Tensor& mean, const Tensor& log_variance) const;
  /// mu / sqrt(|mu|^2 + |sigma|^2), which is close to the mean of unit(z). Shaped like a sample.
  Tensor expected_direction(const Tensor& mean, const Tensor& log_variance) const;

 private:
  Tensor for_each_sample(const Tensor& x) const;

  Scope scope_;
  ModelConfig config_;
  LayerNorm mean_mlp_norm_, mean_attention_norm_;
  LayerNorm variance_mlp_norm_, variance_attention_norm_, memory_norm_;
  Mlp mean_mlp_, variance_mlp_;
  SelfAttention mean_attention_;
  CrossAttention variance_attention_;
};

}  // namespace ppap::pose
