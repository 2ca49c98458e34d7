// A pose network together with what only training needs: the text tower and its learned tokens, the
// score upsampler, and the loss.
#pragma once

#include "ppap/pose/network.h"
#include "ppap/pose/recipe.h"
#include "ppap/prompt/learned_prompts.h"

namespace ppap::pose {

/// Np templates of learned tokens around each keypoint's name.
class KeypointPrompts {
 public:
  /// `name_free` adds the templates without any name, for the diversity loss.
  KeypointPrompts(const Scope& root, const Clip& clip, const ModelConfig& config,
                  const std::vector<std::string>& names, bool name_free = false);
  KeypointPrompts(const KeypointPrompts&) = delete;

  struct Encodings {
    Tensor keypoints;  // P [K, Np, E]
    Tensor templates;  // [Np, E], if asked for
  };
  Encodings operator()() const;
  /// Puts the names where `name_positions` says. Call it after loading that.
  void place_names() { prompts_ = placed(); }

 private:
  LearnedPrompts placed() const;

  TextTower text_;
  Tensor contexts_, name_positions_;
  std::vector<std::string> names_;
  bool name_free_;
  LearnedPrompts prompts_;
};

class Learner {
 public:
  /// `names` are the keypoints as their prompts call them.
  Learner(const Scope& root, const Clip& clip, const Recipe& recipe,
          const std::vector<std::string>& names);

  /// "loss" and its terms, for a batch from `stack_samples`. Uploads and reads back nothing.
  TensorMap loss(const TensorMap& batch) const;

  const Network& network() const { return network_; }
  /// The prompts' present encodings [K, Np, E]. Absent for the plain method.
  Tensor encodings() const;
  /// Every weight and buffer but the frozen text tower's.
  TensorMap state() const;
  void load(const Source& source) const;

 private:
  Recipe recipe_;
  Network network_;
  std::unique_ptr<KeypointPrompts> prompts_;
  std::optional<HeatmapHead> upsampler_;
  Tensor logit_scale_;
};

}  // namespace ppap::pose
