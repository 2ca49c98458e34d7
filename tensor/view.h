// What a kernel sees of a tensor: a pointer and a layout, with no ownership and no history.
#pragma once

#include <span>

#include "tensor/shape.h"

namespace ppap {

struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;  // in elements; 0 repeats one element along an axis

  /// Row-major, with no gaps.
  static View dense(void* data, DType dtype, const Shape& shape);

  /// False for an optional argument that was left out.
  PPAP_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  template <class T>
  PPAP_HOST_DEVICE T* as() const {
    return static_cast<T*>(data);
  }
  PPAP_HOST_DEVICE int64_t size() const { return shape.product(); }
  /// Where row-major element `index` lies, in elements from `data`.
  PPAP_HOST_DEVICE int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
    for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) {
      offset += index % shape[axis] * strides[axis];
    }
    return offset;
  }
  bool is_dense() const;

  /// Needs a dense view. One size may be -1, and is then worked out.
  View reshaped(Shape to) const;
  /// A dense view as [all leading axes, last axis].
  View rows() const { return reshaped({-1, shape[-1]}); }
  /// Axis i of the result is axis `axes[i]` of this view.
  View permuted(const Shape& axes) const;
  View transposed(int first = -2, int second = -1) const;
  View sliced(int axis, int64_t start, int64_t length) const;
  /// Entry `index` along `axis`, which is dropped.
  View selected(int axis, int64_t index) const;
  View expanded(const Shape& to) const;
};

/// An output that is either overwritten or added to.
struct Target : View {
  Target() = default;
  Target(const View& view, bool add = false) : View(view), add(add) {}
  bool add = false;
};

/// Merges neighbouring axes that all of the same-shaped `views` walk evenly, and drops axes of
/// size 1, leaving at least one. Absent views are skipped.
void merge_axes(std::span<View* const> views);

}  // namespace ppap
