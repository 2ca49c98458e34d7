// Learning rate as a function of progress, so that a shorter or longer run scales all of it.
#pragma once

#include <cstdint>
#include <vector>

namespace ppap {

struct Schedule {
  enum class Decay : uint8_t { none, cosine, drops, plateau };

  double rate = 0;
  /// The share of the steps over which the rate rises evenly from `warmup_start` times itself.
  double warmup = 0, warmup_start = 0.001;
  /// `cosine` falls to 0 over the whole run. `drops` divides by 10 at each share in `drops`.
  /// `plateau` holds the rate for 60% of the run, and then falls evenly to 0.
  Decay decay = Decay::none;
  std::vector<double> drops;

  /// For `step` in [0, steps).
  double operator()(int64_t step, int64_t steps) const;
};

}  // namespace ppap
