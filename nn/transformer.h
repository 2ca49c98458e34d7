// Attention layers and the pre-norm transformer, named as in CLIP's checkpoints.
// Sequences are [B, S, width].
#pragma once

#include "nn/layers.h"

namespace ppap {

/// c_proj(activation(c_fc(x))), four times as wide in between.
struct Mlp {
  Mlp(const Scope& scope, int64_t width, math::Function activation,
      const LinearOptions& options = {});
  Tensor operator()(const Tensor& x, const Epilogue& epilogue = {}) const {
    return down(up(x, {.activation = activation}), epilogue);
  }
  math::Function activation;
  Linear up, down;
};

/// One packed projection, in_proj_weight and in_proj_bias, then out_proj. Without an Init it starts
/// as PyTorch's MultiheadAttention does.
struct SelfAttention {
  SelfAttention(const Scope& scope, int64_t width, int heads, const std::optional<Init>& init = {});
  Tensor operator()(const Tensor& x, bool causal = false, const Epilogue& epilogue = {}) const {
    return out(self_attention(linear(x, in_weight, in_bias), heads, causal), epilogue);
  }
  int heads;
  Tensor in_weight, in_bias;
  Linear out;
};

struct CrossAttentionOptions {
  LinearOptions inputs, output;
  std::string output_name = "proj";
  int64_t output_width = 0;  // 0: the same as the inputs'
};

/// Separate q_proj, k_proj and v_proj. x may have a batch of 1 where memory has more.
struct CrossAttention {
  CrossAttention(const Scope& scope, int64_t width, int heads,
                 const CrossAttentionOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& memory, const Epilogue& epilogue = {}) const;
  int heads;
  Linear q, k, v, out;
};

struct TransformerConfig {
  int64_t width = 0;
  int depth = 0, heads = 0;
  math::Function activation = math::QuickGelu{};
  bool causal = false;
  double drop_path = 0;      // of the last block; it grows evenly from 0 in the first
  std::optional<Init> init;  // of every matrix
  bool recompute = false;    // keep only each block's input, and run the block again in backward
  int frozen_blocks = 0;     // the first so many are not trained
};

/// x += attn(ln_1(x)); x += mlp(ln_2(x)), in the model's type. Each branch draws its drop-path in
/// its own scope.
struct TransformerBlock {
  TransformerBlock(const Scope& scope, const TransformerConfig& config, double drop_path = 0);
  Tensor operator()(const Tensor& input) const;

  Scope scope;
  bool causal, recomputed;
  double drop_path;
  LayerNorm attention_norm;
  SelfAttention attention;
  LayerNorm mlp_norm;
  Mlp mlp;
};

/// Blocks resblocks.0, resblocks.1, ...
struct Transformer {
  Transformer(const Scope& scope, const TransformerConfig& config);
  Tensor operator()(Tensor x) const;
  std::vector<TransformerBlock> blocks;
};

}  // namespace ppap
