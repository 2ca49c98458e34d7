#include "nn/transformer.h"

namespace ppap {
namespace {

Linear output_projection(const Scope& scope, int64_t width, const std::optional<Init>& init) {
  return {scope, width, width, {.init = init.value_or(Init::fan_in(width))}};
}

}  // namespace

Mlp::Mlp(const Scope& scope, int64_t width, math::Function activation, const LinearOptions& options)
    : activation(activation),
      up(scope / "c_fc", width, 4 * width, options),
      down(scope / "c_proj", 4 * width, width, options) {}

SelfAttention::SelfAttention(const Scope& scope, int64_t width, int heads,
                             const std::optional<Init>& init)
    : heads(heads),
      // Xavier's bound: sqrt(6 / (inputs + outputs)).
      in_weight(scope.weight("in_proj_weight", {3 * width, width},
                             init.value_or(Init::uniform(std::sqrt(1.5 / width))))),
      in_bias(scope.parameter("in_proj_bias", {3 * width}, Init::constant(0))),
      out(output_projection(scope / "out_proj", width, init)) {}

CrossAttention::CrossAttention(const Scope& scope, int64_t width, int heads,
                               const CrossAttentionOptions& options)
    : heads(heads),
      q(scope / "q_proj", width, width, options.inputs),
      k(scope / "k_proj", width, width, options.inputs),
      v(scope / "v_proj", width, width, options.inputs),
      out(scope / options.output_name, width, options.output_width ? options.output_width : width,
          options.output) {}

Tensor CrossAttention::operator()(const Tensor& x, const Tensor& memory,
                                  const Epilogue& epilogue) const {
  const Tensor queries = expand(q(x), x.shape().with(0, memory.size(0)));
  const Tensor keys = k(memory), values = v(memory);
  return out(attention(queries, keys, values, heads), epilogue);
}

TransformerBlock::TransformerBlock(const Scope& scope, const TransformerConfig& config,
                                   double drop_path)
    : scope(scope),
      causal(config.causal),
      recomputed(config.recompute),
      drop_path(drop_path),
      attention_norm(scope / "ln_1", config.width),
      attention(scope / "attn", config.width, config.heads, config.init),
      mlp_norm(scope / "ln_2", config.width),
      mlp(scope / "mlp", config.width, config.activation, {.init = config.init}) {}

Tensor TransformerBlock::operator()(const Tensor& input) const {
  const auto attend = [this](const Tensor& x, const Epilogue& epilogue) {
    return attention(attention_norm(x), causal, epilogue);
  };
  const auto transform = [this](const Tensor& x, const Epilogue& epilogue) {
    return mlp(mlp_norm(x), epilogue);
  };
  const auto block = [=, this](const Tensor& x) {
    const Tensor attended = residual_branch(scope / "attn", x, drop_path, attend);
    return residual_branch(scope / "mlp", attended, drop_path, transform);
  };
  const Tensor x = contiguous(cast(input, scope.dtype()));
  return recomputed ? recompute(block, x) : block(x);
}

Transformer::Transformer(const Scope& scope, const TransformerConfig& config) {
  blocks.reserve(config.depth);
  for (int i = 0; i < config.depth; ++i) {
    const Scope block = scope / "resblocks" / i;
    blocks.emplace_back(i < config.frozen_blocks ? block.frozen() : block, config,
                        i == 0 ? 0 : config.drop_path * i / (config.depth - 1));
  }
}

Tensor Transformer::operator()(Tensor x) const {
  for (const TransformerBlock& block : blocks) x = block(x);
  return x;
}

}  // namespace ppap
