// Each use of random numbers in data/ has a stream of its own.
#pragma once

#include "tensor/philox.h"

namespace ppap {

enum DataPurpose : uint32_t {
  kEpochOrder = 0xDA7A0000,
  kBoxShift,
  kAugmentation,
  kHoldOut,
  kFewShot,
  kAnimals,
  kSearchViews,
};

}  // namespace ppap
