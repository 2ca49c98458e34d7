#include "ppap/pose/context_decoder.h"

namespace ppap::pose {
namespace {

constexpr int decoder_depth = 3;

LinearOptions small(bool bias = true) { return {.bias = bias, .init = Init::normal(0.02)}; }

CrossAttention decoder_attention(const Scope& scope, int width) {
  return {scope, width, ModelConfig::decoder_heads, {.inputs = small(false), .output = small()}};
}

}  // namespace

ContextDecoder::Projection::Projection(const Scope& scope, int inputs, int outputs)
    : norm(scope / 0, inputs), linear(scope / 1, inputs, outputs, small()) {}

ContextDecoder::Layer::Layer(const Scope& scope, int width)
    : scope(scope),
      self_norm(scope / "norm1", width),
      cross_norm(scope / "norm2", width),
      mlp_norm(scope / "norm3", width),
      self(decoder_attention(scope / "self_attn", width)),
      cross(decoder_attention(scope / "cross_attn", width)),
      up(scope / "mlp" / 0, width, 4 * width, small()),
      down(scope / "mlp" / 3, 4 * width, width, small()) {}

Tensor ContextDecoder::Layer::operator()(Tensor x, const Tensor& memory, double rate) const {
  const Tensor normed = self_norm(x);
  x = x + dropout(scope / "self_attn", self(normed, normed), rate);
  x = x + dropout(scope / "cross_attn", cross(cross_norm(x), memory), rate);
  const Tensor hidden = up(mlp_norm(x), {.activation = math::Gelu{}});
  return x + dropout(scope / "mlp", down(dropout(scope / "mlp" / 2, hidden, rate)), rate);
}

ContextDecoder::ContextDecoder(const Scope& root, const ModelConfig& config, int width,
                               double dropout)
    : dropout_(dropout),
      encoder_(root / "prompt_encoder" / "transformer",
               {.width = width, .depth = 1, .heads = config.prompt_heads}),
      encoder_norm_(root / "prompt_encoder" / "ln_final", width),
      memory_in_(root / "context_decoder" / "memory_proj", width, config.decoder_width),
      text_in_(root / "context_decoder" / "text_proj", width, config.decoder_width),
      out_(root / "context_decoder" / "out_proj", config.decoder_width, width),
      memory_norm_(root / "context_decoder" / "memory_proj" / 2, config.decoder_width),
      gamma_(root.parameter("gamma", {width}, Init::constant(1e-3))) {
  for (int layer = 0; layer < decoder_depth; ++layer) {
    layers_.emplace_back(root / "context_decoder" / "decoder" / layer, config.decoder_width);
  }
}

PromptState ContextDecoder::prepare(const Tensor& encodings) const {
  const Tensor mixed = encoder_norm_(encoder_(reshape(encodings, {1, encodings.size(0), -1})));
  return {.mean = widen(mixed), .query = text_in_(mixed)};
}

Tensor ContextDecoder::operator()(const PromptState& state, const Tensor& memory) const {
  const Tensor picture = memory_norm_(memory_in_(memory));
  Tensor x = contiguous(expand(state.query, state.query.shape().with(0, memory.size(0))));
  for (const Layer& layer : layers_) x = layer(x, picture, dropout_);
  return state.mean + gamma_ * out_(x);
}

}  // namespace ppap::pose
