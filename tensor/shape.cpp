#include "tensor/shape.h"

#include <algorithm>

#include "tensor/error.h"

namespace ppap {

Shape::Shape(std::span<const int64_t> sizes) {
  for (const int64_t size : sizes) push_back(size);
}

int Shape::checked_axis(int axis, const char* op) const {
  if (axis < -rank_ || axis >= rank_) fail("{}: shape {} has no axis {}", op, str(), axis);
  return axis < 0 ? axis + rank_ : axis;
}

void Shape::push_back(int64_t size) {
  require(rank_ < max_rank, "a tensor has at most {} axes", max_rank);
  at_[rank_++] = size;
}

Shape Shape::with(int axis, int64_t size) const {
  Shape result = *this;
  result[checked_axis(axis, "shape")] = size;
  return result;
}

Shape Shape::without(int axis) const {
  axis = checked_axis(axis, "shape");
  Shape result;
  for (int i = 0; i < rank_; ++i) {
    if (i != axis) result.push_back(at_[i]);
  }
  return result;
}

std::string Shape::str() const {
  std::string text = "[";
  for (int i = 0; i < rank_; ++i) text += (i ? ", " : "") + std::to_string(at_[i]);
  return text + "]";
}

Shape broadcast(const Shape& a, const Shape& b, const char* op) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) {
      fail("{}: shapes {} and {} do not broadcast", op, a.str(), b.str());
    }
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

}  // namespace ppap
