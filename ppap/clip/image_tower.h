// CLIP's image encoders, a ViT or a ResNet, behind one interface.
#pragma once

#include "ppap/clip/clip.h"

namespace ppap {

struct ImageOptions {
  /// The pictures' side, a multiple of the stride; 0 means the CLIP's own. Loaded positions are
  /// resized to fit.
  int size = 0;
  /// Without it there are no weights for `memory` and `embed`: no ln_post, proj or attnpool.
  bool projection = true;
  /// ViT: the class token starts as 2 class_embedding + position, as in CLAMP and PPAP.
  bool double_class_token = false;
  double drop_path = 0;  // ViT: of the last block
  int blocks = 0;        // ViT: only the first so many are made; 0 means all
  /// The first so many blocks or bottlenecks, and everything before them, are not trained.
  int frozen_blocks = 0;
  bool recompute = false;
};

/// Pictures are [B, size, size, 3] from 0 to 255, usually u8. They are normalised on the device, as
/// `clip.config.normalisation` says. Results have the model's type.
class ImageTower {
 public:
  /// Its parameters are under `scope` / "visual". Pass root / "clip", frozen or not.
  ImageTower(const Scope& scope, const Clip& clip, const ImageOptions& options = {});

  /// What `features` and `memory` are both made from.
  Tensor trunk(const Tensor& pictures) const;
  /// F [B, G, G, channels].
  Tensor features(const Tensor& trunk) const;
  /// M [B, 1 + G G, E]: the whole picture's embedding, then each cell's, row by row.
  Tensor memory(const Tensor& trunk) const;

  /// [B, E]: row 0 of M, without the work that only other rows need. A ViT takes `prompts`, each
  /// [M, width]: the first joins the tokens before ln_pre, and number j replaces it before block j.
  Tensor embed(const Tensor& pictures, const std::vector<Tensor>& prompts = {}) const;

  int size() const { return size_; }
  int grid() const { return grid_; }
  int channels() const { return channels_; }

  struct Network;

 private:
  Tensor normalised(const Tensor& pictures) const;

  int size_, grid_, channels_;
  bool has_projection_;
  Tensor row_mean_, row_scale_;  // [3 size]
  std::shared_ptr<const Network> network_;
};

}  // namespace ppap
