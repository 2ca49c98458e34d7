#include "ppap/clip/image_tower.h"

#include "ppap/clip/network.h"

namespace ppap {
namespace {

/// A table [1 + g g, C] for another grid, with its first row kept. One of any other shape is left
/// for loading to refuse by name.
Tensor resized_positions(const Tensor& table, int grid) {
  if (table.rank() != 2 || table.size(0) < 2) return table;
  const int64_t cells = table.size(0) - 1, side = std::llround(std::sqrt(cells));
  if (side * side != cells || side == grid) return table;
  const Tensor values = widen(table), map = slice(values, 0, 1, cells);
  const Tensor resized = interpolate(reshape(map, {1, side, side, -1}), grid, grid);
  return concat({slice(values, 0, 0, 1), reshape(resized, {grid * grid, -1})}, 0);
}

/// A value for each channel, repeated along a row of pixels so that kernels get a long inner loop.
Tensor along_row(const std::vector<double>& channels, int size, const Scope& scope) {
  std::vector<double> row(3 * size);
  for (size_t i = 0; i < row.size(); ++i) row[i] = channels[i % 3];
  return dense(tensor_of(row), wide(scope.dtype()), scope.device());
}

}  // namespace

ImageTower::ImageTower(const Scope& scope, const Clip& clip, const ImageOptions& options)
    : size_(options.size > 0 ? options.size : clip.config.image.size) {
  const ClipConfig& config = clip.config;
  const int stride = config.image.stride();
  grid_ = size_ / stride;
  channels_ = config.image.channels();
  require_input(size_ % stride == 0,
                "an image size of {} is not a multiple of this tower's stride, {}; use {} or {}",
                size_, stride, std::max(grid_, 1) * stride, (std::max(grid_, 1) + 1) * stride);
  require_input(options.blocks == 0 || config.image.is_vit(), "only a ViT can be cut to {} blocks",
                options.blocks);
  require_input(options.blocks <= config.image.depth, "cannot use {} blocks of a ViT that has {}",
                options.blocks, config.image.depth);

  Normalisation bytes = config.normalisation;
  for (double& mean : bytes.mean) mean *= 255;
  for (double& deviation : bytes.deviation) deviation = 1 / (255 * deviation);
  row_mean_ = along_row(bytes.mean, size_, scope);
  row_scale_ = along_row(bytes.deviation, size_, scope);

  Source weights = clip.weights;
  for (auto& [name, tensor] : weights.tensors) {
    if (is_under(name, "visual") && name.ends_with("positional_embedding")) {
      tensor = resized_positions(tensor, grid_);
    }
  }
  const Scope visual = (clip.has_weights() ? scope.loading(std::move(weights)) : scope) / "visual";
  ImageOptions sized = options;
  sized.size = size_;
  network_ = (config.image.is_vit() ? make_vit : make_resnet)(visual, config, sized);
  has_projection_ = options.projection;
}

Tensor ImageTower::normalised(const Tensor& pictures) const {
  require(pictures.rank() == 4 && pictures.shape().without(0) == Shape{size_, size_, 3},
          "image tower: needs pictures [B, {0}, {0}, 3], got {1}", size_, pictures.shape());
  return reshape((reshape(pictures, {-1, 3 * size_}) - row_mean_) * row_scale_, pictures.shape());
}

Tensor ImageTower::trunk(const Tensor& pictures) const {
  return network_->trunk(normalised(pictures));
}

Tensor ImageTower::features(const Tensor& trunk) const { return network_->features(trunk); }

Tensor ImageTower::memory(const Tensor& trunk) const {
  require(has_projection_, "memory: the image tower was made without its projection");
  return network_->memory(trunk);
}

Tensor ImageTower::embed(const Tensor& pictures, const std::vector<Tensor>& prompts) const {
  require(has_projection_, "embed: the image tower was made without its projection");
  return network_->embed(normalised(pictures), prompts);
}

}  // namespace ppap
