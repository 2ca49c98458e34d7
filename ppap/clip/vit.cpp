// CLIP's vision transformer.
#include "nn/transformer.h"
#include "ppap/clip/network.h"

namespace ppap {
namespace {

/// x [B, S, width] followed by the same `tokens` [M, width] for every picture.
Tensor followed_by(const Tensor& x, const Tensor& tokens) {
  return concat({x, expand(cast(tokens, x.dtype()), x.shape().with(1, tokens.size(0)))}, 1);
}

/// Token 0 of block(x), as [B, 1, width]. The other tokens serve only as keys and values.
Tensor class_token_of(const TransformerBlock& block, const Tensor& x) {
  const SelfAttention& layer = block.attention;
  const int64_t width = x.size(-1);
  const Tensor qkv = linear(block.attention_norm(x), layer.in_weight, layer.in_bias);
  const auto part = [&](int index) { return slice(qkv, 2, index * width, width); };
  const Tensor mixed = attention(slice(part(0), 1, 0, 1), part(1), part(2), layer.heads);
  const Tensor token = layer.out(mixed, {.residual = slice(x, 1, 0, 1)});
  return block.mlp(block.mlp_norm(token), {.residual = token});
}

struct VisionTransformer final : ImageTower::Network {
  Scope scope;
  ClipConfig config;
  ImageOptions options;

  int width = config.image.width, patch = config.image.patch, grid = options.size / patch;
  Init init = Init::normal(1 / std::sqrt(width));
  Scope stem = options.frozen_blocks > 0 ? scope.frozen() : scope;
  Conv2d patches{stem / "conv1", 3, width, {.kernel = patch, .stride = patch}};
  Tensor class_embedding = stem.parameter("class_embedding", {width}, init);
  Tensor positions = stem.parameter("positional_embedding", {1 + grid * grid, width}, init);
  LayerNorm first_norm{stem / "ln_pre", width};
  Transformer transformer{scope / "transformer",
                          {.width = width,
                           .depth = options.blocks > 0 ? options.blocks : config.image.depth,
                           .heads = config.image.heads,
                           .activation = config.activation_function(),
                           .drop_path = options.drop_path,
                           .recompute = options.recompute,
                           .frozen_blocks = options.frozen_blocks}};
  std::vector<LayerNorm> last_norm;  // one, or none without the projection
  Tensor projection;

  VisionTransformer(Scope in, ClipConfig sizes, const ImageOptions& options)
      : scope(std::move(in)), config(std::move(sizes)), options(options) {
    if (!options.projection) return;
    last_norm.emplace_back(scope / "ln_post", width);
    projection = scope.weight("proj", {width, config.embedding}, init);
  }

  /// [B, 1 + G G, width], before ln_pre.
  Tensor tokens(const Tensor& pictures) const {
    const int64_t batch = pictures.size(0);
    const Tensor first = options.double_class_token ? class_embedding * 2.0 : class_embedding;
    const Tensor cells = reshape(patches(pictures), {batch, -1, width});
    return concat({expand(first, {batch, 1, width}), cells}, 1) + positions;
  }

  Tensor trunk(const Tensor& pictures) const override {
    return transformer(cast(first_norm(tokens(pictures)), scope.dtype()));
  }

  Tensor features(const Tensor& trunk) const override {
    return reshape(slice(trunk, 1, 1, grid * grid), {-1, grid, grid, width});
  }

  Tensor memory(const Tensor& trunk) const override {
    return matmul(last_norm.at(0)(trunk), projection);
  }

  Tensor embed(const Tensor& pictures, const std::vector<Tensor>& prompts) const override {
    const auto& blocks = transformer.blocks;
    require(prompts.size() <= blocks.size(), "embed: {} prompts for {} blocks", prompts.size(),
            blocks.size());
    Tensor x = tokens(pictures);
    if (!prompts.empty()) x = followed_by(x, prompts[0]);
    x = cast(first_norm(x), scope.dtype());
    for (size_t j = 0; j < blocks.size(); ++j) {
      if (j > 0 && j < prompts.size()) x = followed_by(slice(x, 1, 0, 1 + grid * grid), prompts[j]);
      // The short cut has no drop-path.
      const bool is_last = j + 1 == blocks.size() && options.drop_path == 0;
      x = is_last ? class_token_of(blocks[j], x) : blocks[j](x);
    }
    return memory(select(x, 1, 0));
  }
};

}  // namespace

std::shared_ptr<const ImageTower::Network> make_vit(const Scope& scope, const ClipConfig& config,
                                                    const ImageOptions& options) {
  return std::make_shared<VisionTransformer>(scope, config, options);
}

}  // namespace ppap
