// Philox4x32-10, a counter-based generator: each number is a pure function of its key and
// position, so no device or thread count can change it.
#pragma once

#include <cmath>

#include "tensor/dtype.h"

namespace ppap {

struct Philox {
  uint32_t words[4];

  PPAP_HOST_DEVICE Philox(uint64_t key, uint32_t c0, uint32_t c1, uint32_t c2, uint32_t c3)
      : words{c0, c1, c2, c3} {
    auto k0 = static_cast<uint32_t>(key), k1 = static_cast<uint32_t>(key >> 32);
    for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9U, k1 += 0xBB67AE85U) {
      const uint64_t p0 = uint64_t{0xD2511F53U} * words[0], p1 = uint64_t{0xCD9E8D57U} * words[2];
      words[0] = static_cast<uint32_t>(p1 >> 32) ^ words[1] ^ k0;
      words[1] = static_cast<uint32_t>(p1);
      words[2] = static_cast<uint32_t>(p0 >> 32) ^ words[3] ^ k1;
      words[3] = static_cast<uint32_t>(p0);
    }
  }

  /// Word `i` as a uniform number in (0, 1) that a float holds exactly.
  PPAP_HOST_DEVICE double uniform(int i) const { return ((words[i] >> 9) + 0.5) / 8388608.0; }

  /// Words `i` and `i + 1` as two standard normals (Box-Muller). Computed in double, so that
  /// devices whose logarithms differ in the last place still round to the same float.
  PPAP_HOST_DEVICE void normals(int i, double& first, double& second) const {
    const double radius = ::sqrt(-2 * ::log(uniform(i)));
    const double angle = 6.283185307179586 * uniform(i + 1);
    first = radius * ::cos(angle);
    second = radius * ::sin(angle);
  }
};

/// A sequence of draws for host code, such as augmentation. Equal arguments give equal draws.
class Rng {
 public:
  explicit Rng(uint64_t seed, uint32_t purpose = 0, uint32_t epoch = 0, uint32_t sample = 0)
      : seed_(seed), purpose_(purpose), epoch_(epoch), sample_(sample) {}

  double uniform(double low = 0, double high = 1) { return low + (high - low) * next().uniform(0); }
  bool chance(double probability) { return uniform() < probability; }
  /// An integer in [0, bound).
  int64_t below(int64_t bound) {
    const Philox draw = next();
    return static_cast<int64_t>(((uint64_t{draw.words[0]} << 32) | draw.words[1]) % bound);
  }
  double normal() {
    double first = 0, second = 0;
    next().normals(0, first, second);
    return first;
  }

 private:
  Philox next() { return {seed_, drawn_++, sample_, purpose_, epoch_}; }

  uint64_t seed_;
  uint32_t purpose_, epoch_, sample_, drawn_ = 0;
};

}  // namespace ppap
