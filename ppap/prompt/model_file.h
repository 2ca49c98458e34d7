// A classifier's file: the learned prompts, and what is needed to find their CLIP again.
#pragma once

#include "ppap/prompt/recipe.h"

namespace ppap::prompt {

struct ModelFile {
  Recipe recipe;
  std::string clip, clip_hash, vocabulary;
  ClipConfig towers;
  ClassData data;  // of the training data: only its name, template and classes
  Source weights;  // prompt.*

  void save(const fs::path& path) const;
  /// From a model file or a run folder.
  static ModelFile load(const fs::path& path);
  /// The CLIP that it was trained on, from `name` if that is not empty. Other weights are refused.
  Clip open_clip(const std::string& name, const fs::path& other_vocabulary) const;
};

}  // namespace ppap::prompt
