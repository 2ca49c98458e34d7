#include "data/geometry.h"

#include <algorithm>
#include <cmath>

namespace ppap {

Box overlap(const Box& a, const Box& b) {
  const double x = std::max(a.x, b.x), y = std::max(a.y, b.y);
  const Box shared{x, y, std::min(a.x + a.width, b.x + b.width) - x,
                   std::min(a.y + a.height, b.y + b.height) - y};
  return shared.empty() ? Box{} : shared;
}

int count_labelled(const Pose& pose) {
  int count = 0;
  for (const Keypoint& point : pose) count += point.labelled();
  return count;
}

std::vector<double> flatten(const Pose& pose) {
  std::vector<double> values;
  for (const Keypoint& point : pose) values.insert(values.end(), {point.x, point.y, point.score});
  return values;
}

Box bounds(const Pose& pose) {
  Point low{HUGE_VAL, HUGE_VAL}, high{-HUGE_VAL, -HUGE_VAL};
  for (const Keypoint& point : pose) {
    if (!point.labelled()) continue;
    low = {std::min(low.x, point.x), std::min(low.y, point.y)};
    high = {std::max(high.x, point.x), std::max(high.y, point.y)};
  }
  return low.x > high.x ? Box{} : Box{low.x, low.y, high.x - low.x, high.y - low.y};
}

Pose Affine::operator()(Pose pose) const {
  for (Keypoint& point : pose) point = {(*this)(point), point.score};
  return pose;
}

Affine Affine::inverse() const {
  const double determinant = xx * yy - xy * yx;
  Affine result{yy / determinant, -xy / determinant, -yx / determinant, xx / determinant};
  result.shift = -1 * result(shift);
  return result;
}

}  // namespace ppap
