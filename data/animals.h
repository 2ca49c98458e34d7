// Generated animals with exact labels, for the demo and the tests.
#pragma once

#include <optional>

#include "data/image.h"
#include "data/skeleton.h"

namespace ppap {

struct GeneratedAnimal {
  Image image;
  Pose pose;
  Box box;
  int species = 0;
};

const Skeleton& generated_skeleton();

/// A video's frame: the animal's box covers `share` of it, and may lie partly or wholly outside.
struct Stage {
  int width, height;
  double share;
  Point centre;
};

/// One four-legged animal, seen from the side, in a landscape. Depends on its arguments alone.
GeneratedAnimal generate_animal(uint64_t seed, int index, const std::optional<Stage>& stage = {});

/// Writes images/, annotations/train.json and annotations/val.json under `folder`. No animal is in
/// both splits.
void write_generated_animals(const fs::path& folder, int train, int val, uint64_t seed = 0);

}  // namespace ppap
