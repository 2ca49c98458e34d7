// Fits the default recipe's model and length to the data, the device and the time allowed.
#pragma once

#include "ppap/pose/recipe.h"

namespace ppap::pose {

struct Means {
  int animals = 0;
  double seconds = 0;     // 0 if there is no limit. The choice then does not depend on `peak_flops`
  double peak_flops = 0;  // of all ranks together
  bool has_gpu = false;
};

/// Sets the recipe's `open_keys`, given that its `towers` has a ViT, and leaves none open. Returns
/// a line for the user: what was chosen, and how long training should take.
std::string fit_to_means(Recipe& recipe, const Means& means);

}  // namespace ppap::pose
