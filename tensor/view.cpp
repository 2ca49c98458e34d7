#include "tensor/view.h"

#include <algorithm>

#include "tensor/tensor.h"

namespace ppap {

View View::dense(void* data, DType dtype, const Shape& shape) {
  View view{data, dtype, shape, shape};
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--]) view.strides[axis] = stride;
  return view;
}

bool View::is_dense() const {
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

View View::reshaped(Shape to) const {
  require(is_dense(), "reshape: the view of shape {} is not dense", shape);
  const Shape asked = to;
  const auto unknown = static_cast<int>(std::find(to.begin(), to.end(), -1) - to.begin());
  if (unknown < to.rank() && to.product() < 0) to[unknown] = size() / -to.product();
  require(
      to.product() == size() && std::all_of(to.begin(), to.end(), [](auto n) { return n >= 0; }),
      "reshape: {} cannot become {}", shape, asked);
  return dense(data, dtype, to);
}

View View::permuted(const Shape& axes) const {
  View view = *this;
  unsigned seen = 0;
  for (int i = 0; i < axes.rank() && i < shape.rank(); ++i) {
    const int axis = shape.checked_axis(static_cast<int>(axes[i]), "permute");
    seen |= 1U << axis;
    view.shape[i] = shape[axis];
    view.strides[i] = strides[axis];
  }
  require(axes.rank() == shape.rank() && seen + 1 == 1U << shape.rank(),
          "permute: {} must name each axis of {} once", axes, shape);
  return view;
}

View View::transposed(int first, int second) const {
  View view = *this;
  std::swap(view.shape[shape.checked_axis(first, "transpose")],
            view.shape[shape.checked_axis(second, "transpose")]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

View View::sliced(int axis, int64_t start, int64_t length) const {
  axis = shape.checked_axis(axis, "slice");
  require(start >= 0 && length >= 0 && start <= shape[axis] - length,
          "slice: {} entries from {} do not fit axis {} of {}", length, start, axis, shape);
  View view = *this;
  view.data = as<char>() + start * strides[axis] * size_of(dtype);
  view.shape[axis] = length;
  return view;
}

View View::selected(int axis, int64_t index) const {
  return {sliced(axis, index, 1).data, dtype, shape.without(axis), strides.without(axis)};
}

View View::expanded(const Shape& to) const {
  require(broadcast(shape, to, "expand") == to, "expand: {} cannot stretch to {}", shape, to);
  View view{data, dtype, to, to};
  for (int axis = -to.rank(); axis < 0; ++axis) {
    view.strides[axis] = axis >= -shape.rank() && shape[axis] == to[axis] ? strides[axis] : 0;
  }
  return view;
}

void merge_axes(std::span<View* const> views) {
  const auto first =
      std::find_if(views.begin(), views.end(), [](View* view) { return bool(*view); });
  if (first == views.end()) return;
  const Shape sizes = (*first)->shape;
  Shape merged, innermost;  // each merged axis' size, and the old axis that gives its stride
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    const bool joins =
        merged.rank() > 0 && std::all_of(views.begin(), views.end(), [&](View* view) {
          return !*view || view->strides[innermost[-1]] == view->strides[axis] * sizes[axis];
        });
    if (!joins) {
      merged.push_back(1);
      innermost.push_back(0);
    }
    merged[-1] *= sizes[axis];
    innermost[-1] = axis;
  }
  for (View* view : views) {
    if (!*view) continue;
    Shape strides;
    for (const int64_t axis : innermost) strides.push_back(view->strides[axis]);
    view->shape = merged.rank() ? merged : Shape{1};
    view->strides = merged.rank() ? strides : Shape{1};
  }
}

}  // namespace ppap
