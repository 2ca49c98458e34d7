// Starting a run from a trained model, whose skeleton may be another.
#pragma once

#include "ppap/pose/model_file.h"

namespace ppap::pose {

/// The recipe for `train --init`: the architecture of `model`; the training keys of the recipe
/// `name` or, if that is empty, those that `model` was trained with; and then `assignments`.
Recipe recipe_for_init(const fs::path& model, const std::string& name,
                       const std::vector<std::string>& assignments);

/// Gives `learner`, which is for `skeleton`, the weights of the model `recipe.init`. Keypoints join
/// by name. Returns lines that say what was kept and what starts anew.
std::vector<std::string> start_from_model(const Learner& learner, const Recipe& recipe,
                                          const Skeleton& skeleton, const std::string& clip_hash);

}  // namespace ppap::pose
