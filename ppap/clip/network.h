// What the two kinds of image tower have in common. ImageTower documents the methods.
#pragma once

#include "ppap/clip/image_tower.h"

namespace ppap {

/// Takes normalised pictures.
struct ImageTower::Network {
  virtual ~Network() = default;
  virtual Tensor trunk(const Tensor& pictures) const = 0;
  virtual Tensor features(const Tensor& trunk) const = 0;
  virtual Tensor memory(const Tensor& trunk) const = 0;
  virtual Tensor embed(const Tensor& pictures, const std::vector<Tensor>& prompts) const = 0;
};

/// `options.size` is not 0.
std::shared_ptr<const ImageTower::Network> make_vit(const Scope& scope, const ClipConfig& config,
                                                    const ImageOptions& options);
std::shared_ptr<const ImageTower::Network> make_resnet(const Scope& scope, const ClipConfig& config,
                                                       const ImageOptions& options);

}  // namespace ppap
