#include "nn/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ppap {

double Schedule::operator()(int64_t step, int64_t steps) const {
  const double progress = static_cast<double>(step) / steps;
  double factor = progress < warmup ? std::lerp(warmup_start, 1.0, progress / warmup) : 1;
  if (decay == Decay::cosine) factor *= (1 + std::cos(std::numbers::pi * progress)) / 2;
  if (decay == Decay::plateau) factor *= std::min(1.0, (1 - progress) / 0.4);
  for (const double share : drops) {
    if (decay == Decay::drops && step >= std::llround(share * steps)) factor /= 10;
  }
  return rate * factor;
}

}  // namespace ppap
