// A short list of sizes, strides or axes, held by value so that it can be passed to a GPU kernel.
#pragma once

#include <initializer_list>
#include <span>
#include <string>

#include "tensor/dtype.h"

namespace ppap {

class Shape {
 public:
  static constexpr int max_rank = 6;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes);

  PPAP_HOST_DEVICE int rank() const { return rank_; }
  /// Negative axes count from the end.
  PPAP_HOST_DEVICE int64_t operator[](int axis) const {
    return at_[axis < 0 ? axis + rank_ : axis];
  }
  PPAP_HOST_DEVICE int64_t& operator[](int axis) { return at_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return at_; }
  const int64_t* end() const { return at_ + rank_; }

  /// The product of the sizes of axes [first, last).
  PPAP_HOST_DEVICE int64_t product(int first = 0, int last = max_rank) const {
    int64_t result = 1;
    for (int axis = first; axis < last && axis < rank_; ++axis) result *= at_[axis];
    return result;
  }

  /// `axis` as a number in [0, rank), or an error that names `op`.
  int checked_axis(int axis, const char* op) const;
  void push_back(int64_t size);
  Shape with(int axis, int64_t size) const;
  Shape without(int axis) const;
  /// Such as "[2, 3]".
  std::string str() const;
  bool operator==(const Shape&) const = default;

 private:
  int64_t at_[max_rank] = {};
  int rank_ = 0;
};

/// The shape that both stretch to by NumPy's rules, or an error that names `op`.
Shape broadcast(const Shape& a, const Shape& b, const char* op);

}  // namespace ppap
