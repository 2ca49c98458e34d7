// Walking a strided view in row-major order.
#pragma once

#include "tensor/view.h"

namespace ppap::cpu {

/// Covers elements [first, first + count) of a view of rank 1 or more with runs along its last
/// axis: `run(offset in memory, position from first, length)`.
template <class Run>
PPAP_HOST_DEVICE void for_runs(const View& view, int64_t first, int64_t count, const Run& run) {
  const int last = view.shape.rank() - 1;
  int64_t index[Shape::max_rank] = {}, offset = 0;
  for (int axis = last; axis >= 0; first /= view.shape[axis--]) {
    index[axis] = first % view.shape[axis];
    offset += index[axis] * view.strides[axis];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t room = view.shape[last] - index[last];
    const int64_t length = room < count - done ? room : count - done;
    run(offset, done, length);
    done += length;
    offset -= index[last] * view.strides[last];
    index[last] = 0;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += view.strides[axis];
      if (++index[axis] < view.shape[axis]) break;
      offset -= index[axis] * view.strides[axis];
      index[axis] = 0;
    }
  }
}

PPAP_HOST_DEVICE void merge_axes_of(View& view) {
  View* const one[] = {&view};
  merge_axes(one);
}

}  // namespace ppap::cpu
