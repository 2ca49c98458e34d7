// Generated animals with exact labels, for the demo and the tests.
#pragma once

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

/// One four-legged animal, seen from the side, in a landscape. Depends on seed and index alone.
GeneratedAnimal generate_animal(uint64_t seed, int index);

/// Writes images/, annotations/train.json and annotations/val.json under `folder`. No animal is in
/// both splits.
void write_generated_animals(const fs::path& folder, int train, int val, uint64_t seed = 0);

}  // namespace ppap
