// CLAMP's prompts: mixed with each other, then adapted to each picture.
#pragma once

#include "ppap/pose/distribution.h"

namespace ppap::pose {

class ContextDecoder {
 public:
  /// Makes prompt_encoder, context_decoder and gamma under `root`.
  ContextDecoder(const Scope& root, const ModelConfig& config, int width, double dropout);

  /// Q = LN(block(P)), from encodings P [K, 1, E].
  PromptState prepare(const Tensor& encodings) const;
  /// T = Q + gamma * decoder(Q, M), wide [B, K, E].
  Tensor operator()(const PromptState& state, const Tensor& memory) const;

 private:
  /// Entries 0 and 1 of a sequence.
  struct Projection {
    Projection(const Scope& scope, int inputs, int outputs);
    Tensor operator()(const Tensor& x) const { return linear(norm(x)); }
    LayerNorm norm;
    Linear linear;
  };

  struct Layer {
    Layer(const Scope& scope, int width);
    Tensor operator()(Tensor x, const Tensor& memory, double rate) const;
    Scope scope;
    LayerNorm self_norm, cross_norm, mlp_norm;
    CrossAttention self, cross;
    Linear up, down;
  };

  double dropout_;
  Transformer encoder_;
  LayerNorm encoder_norm_;
  Projection memory_in_, text_in_, out_;
  LayerNorm memory_norm_;
  std::vector<Layer> layers_;
  Tensor gamma_;
};

}  // namespace ppap::pose
