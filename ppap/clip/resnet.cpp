// CLIP's ResNet: a three-convolution stem, average pools in place of strides, an attention pool.
#include <span>

#include "nn/transformer.h"
#include "ppap/clip/network.h"

namespace ppap {
namespace {

struct ConvNorm {
  Conv2d conv;
  BatchNorm norm;

  Tensor relu(const Tensor& x, const Tensor& residual = {}) const {
    return norm.relu(conv(x), residual);
  }
};

/// conv`number` and bn`number`.
ConvNorm numbered(const Scope& scope, int number, int inputs, int outputs, int kernel,
                  int stride = 1, double initial_weight = 1) {
  const std::string suffix = std::to_string(number);
  const ConvOptions options{.kernel = kernel, .stride = stride, .padding = kernel / 2};
  return {Conv2d(scope / ("conv" + suffix), inputs, outputs, options),
          BatchNorm(scope / ("bn" + suffix), outputs, initial_weight)};
}

Tensor pooled(const Tensor& x, int stride) { return stride > 1 ? average_pool(x, stride) : x; }

struct Bottleneck {
  int stride;
  ConvNorm narrow, middle, wide;
  std::optional<ConvNorm> shortcut;

  /// The last norm starts at 0, so that a new block passes its input on.
  Bottleneck(const Scope& scope, int inputs, int width, int stride)
      : stride(stride),
        narrow(numbered(scope, 1, inputs, width, 1)),
        middle(numbered(scope, 2, width, width, 3)),
        wide(numbered(scope, 3, width, 4 * width, 1, 1, 0)) {
    if (stride == 1 && inputs == 4 * width) return;
    const Scope side = scope / "downsample";
    shortcut = ConvNorm{Conv2d(side / 0, inputs, 4 * width), BatchNorm(side / 1, 4 * width)};
  }

  Tensor operator()(const Tensor& x) const {
    const Tensor skipped = shortcut ? shortcut->norm(shortcut->conv(pooled(x, stride))) : x;
    return wide.relu(pooled(middle.relu(narrow.relu(x)), stride), skipped);
  }
};

class ResNet final : public ImageTower::Network {
 public:
  ResNet(const Scope& scope, const ClipConfig& config, const ImageOptions& options)
      : recomputed_(options.recompute) {
    const auto next_scope = [&] {
      return blocks_.size() < options.frozen_blocks ? scope.frozen() : scope;
    };
    int channels = config.image.width;
    stem_ = {numbered(next_scope(), 1, 3, channels / 2, 3, 2),
             numbered(next_scope(), 2, channels / 2, channels / 2, 3),
             numbered(next_scope(), 3, channels / 2, channels, 3)};
    for (int stage = 0; stage < config.image.stages.size(); ++stage) {
      const int width = config.image.width << stage;
      for (int block = 0; block < config.image.stages[stage]; ++block) {
        const Scope place = next_scope() / ("layer" + std::to_string(stage + 1)) / block;
        blocks_.emplace_back(place, channels, width, stage > 0 && block == 0 ? 2 : 1);
        channels = 4 * width;
      }
      if (stage < 2) early_blocks_ = blocks_.size();
    }
    if (!options.projection) return;
    const Scope pool = scope / "attnpool";
    const int grid = options.size / config.image.stride();
    const Init init = Init::normal(1 / std::sqrt(channels));
    positions_ = pool.parameter("positional_embedding", {1 + grid * grid, channels}, init);
    pool_ =
        std::make_unique<CrossAttention>(pool, channels, config.image.heads,
                                         CrossAttentionOptions{.inputs = {.init = init},
                                                               .output = {.init = init},
                                                               .output_name = "c_proj",
                                                               .output_width = config.embedding});
  }

  Tensor trunk(const Tensor& pictures) const override {
    const auto stem = [this](const Tensor& x) {
      return average_pool(stem_[2].relu(stem_[1].relu(stem_[0].relu(x))), 2);
    };
    const auto through = [this](Tensor x, std::span<const Bottleneck> blocks) {
      for (const Bottleneck& block : blocks)
        x = recomputed_ ? recompute(std::cref(block), x) : block(x);
      return x;
    };
    const auto early = std::span(blocks_).first(early_blocks_);
    const int64_t batch = pictures.size(0), at_once = pictures_at_once(pictures);
    std::vector<Tensor> parts;
    for (int64_t first = 0; first < batch; first += at_once) {
      const Tensor some = slice(pictures, 0, first, std::min(at_once, batch - first));
      parts.push_back(through(recomputed_ ? recompute(stem, some) : stem(some), early));
    }
    return through(parts.size() > 1 ? concat(parts, 0) : parts[0],
                   std::span(blocks_).subspan(early_blocks_));
  }

  Tensor features(const Tensor& trunk) const override { return trunk; }

  Tensor memory(const Tensor& trunk) const override {
    const Tensor x = tokens(trunk);
    return (*pool_)(x, x);
  }

  Tensor embed(const Tensor& pictures, const std::vector<Tensor>& prompts) const override {
    require(prompts.empty(), "embed: a ResNet takes no prompts");
    const Tensor x = tokens(trunk(pictures));
    return select((*pool_)(slice(x, 1, 0, 1), x), 1, 0);
  }

 private:
  /// The early stages have large activations and small weights. Without batch statistics, a CPU
  /// takes a few pictures through all of them, so that each thread's share stays in its cache.
  int64_t pictures_at_once(const Tensor& pictures) const {
    const BatchNorm& last = stem_.back().norm;
    if (!pictures.device().is_cpu() || last.scope.training()) return pictures.size(0);
    const int64_t bytes =
        pictures.size(1) * pictures.size(2) / 4 * last.weight.size() * sizeof(float);
    return std::max<int64_t>(1, thread_count() * (int64_t{2} << 20) / bytes);
  }

  /// [B, 1 + G G, channels]: the cells' mean, then the cells, with positions.
  Tensor tokens(const Tensor& trunk) const {
    const Tensor cells = reshape(trunk, {trunk.size(0), -1, trunk.size(-1)});
    const DType dtype = trunk.dtype();
    return concat({cast(mean(cells, 1, true), dtype), cells}, 1) + cast(positions_, dtype);
  }

  bool recomputed_;
  std::vector<ConvNorm> stem_;
  std::vector<Bottleneck> blocks_;
  size_t early_blocks_ = 0;
  Tensor positions_;
  std::unique_ptr<CrossAttention> pool_;
};

}  // namespace

std::shared_ptr<const ImageTower::Network> make_resnet(const Scope& scope, const ClipConfig& config,
                                                       const ImageOptions& options) {
  return std::make_shared<ResNet>(scope, config, options);
}

}  // namespace ppap
