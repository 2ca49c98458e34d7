// Zero-shot CLIP, CoOp, CoCoOp, KgCoOp, MaPLe and PMPO: one classifier whose recipe picks its
// parts.
//
//   logit[b, c] = exp(logit_scale) unit(x_b) . unit(w_c)
//
// x_b is a picture's feature and w_c a class's. CLIP is frozen; only the prompts learn.
#pragma once

#include <optional>

#include "ppap/clip/image_tower.h"
#include "ppap/prompt/learned_prompts.h"
#include "ppap/prompt/recipe.h"

namespace ppap::prompt {

/// All that a method learns. Zero-shot CLIP has none of it.
struct Weights {
  /// The context starts as `phrase` [M, W] if that is present, and otherwise at random.
  Weights(const Scope& scope, const ClipConfig& clip, const Recipe& recipe,
          const Tensor& phrase = {});

  Tensor context;                   // [N, M, W]
  std::vector<Tensor> deep;         // MaPLe: [M, W] for text blocks 1, 2, ...
  std::vector<Linear> projections;  // MaPLe and PMPO: from W to the image width, one for each block
  std::vector<Linear> meta_net;     // CoCoOp: from a picture's feature to a shift of the context
};

/// The text of some classes, ready for a step.
struct Classes {
  int64_t count = 0;
  std::optional<LearnedPrompts> prompts;  // N C of them, prompt by prompt
  Tensor manual;                          // unit features [C, E] of the hand-written text
};

/// Its parameters are clip.* and prompt.*. Features and logits are wide.
class Classifier {
 public:
  Classifier(const Scope& root, const Clip& clip, const Recipe& recipe);
  Classifier(const Classifier&) = delete;

  /// Each template has a {} for the name. Uploads, so call it outside a step.
  Classes prepare(const std::vector<std::string>& names,
                  const std::vector<std::string>& templates) const;

  /// The tokens for each prompted image block; the same for all pictures.
  std::vector<Tensor> image_prompts() const;
  /// unit(x) [B, E]
  Tensor image_features(const Tensor& pictures, const std::vector<Tensor>& prompts) const;
  /// unit(w) [C, E]. Absent for CoCoOp, whose w depends on the picture.
  Tensor class_features(const Classes& classes) const;
  /// [B, C], from the results of the last two.
  Tensor logits(const Classes& classes, const Tensor& x, const Tensor& w) const;
  /// For a batch of i32 "labels" and either u8 "pictures" or their "features": "loss", and
  /// "accuracy" to report.
  TensorMap loss(const Classes& classes, const TensorMap& batch) const;

  const Recipe& recipe() const { return recipe_; }
  const ImageTower& image_tower() const { return image_; }
  Device device() const { return text_.logit_scale().device(); }

 private:
  Tensor features_with(const Classes& classes, const Tensor& context) const;

  Recipe recipe_;
  ImageTower image_;
  TextTower text_;
  std::vector<int> phrase_;  // its tokens; none if they are too few to start the context
  Weights weights_;
};

}  // namespace ppap::prompt
