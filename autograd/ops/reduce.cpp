// Sums, means and maxima.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

/// The sum or mean over axes [first, last], in the shape `result`.
Tensor reduce(const char* op, const Tensor& x, int first, int last, bool average,
              const Shape& result) {
  check_real(op, x);
  const Shape& shape = x.shape();
  const Shape folded{shape.product(0, first), shape.product(first, last + 1),
                     shape.product(last + 1)};
  const double scale = average ? 1.0 / folded[1] : 1.0;
  const Tensor y = empty(result, wide(x.dtype()), x.device());
  x.backend().sum(dense(x).view().reshaped(folded), false, scale,
                  y.view().reshaped(folded.without(1)));

  Shape kept = shape;
  for (int axis = first; axis <= last; ++axis) kept[axis] = 1;
  return record(op, y, {x}, [=, dtype = x.dtype()](const Tensor& dy, Grads& dx) {
    // Every element gets the same, so the gradient is a view with strides of 0.
    const Tensor share = reshape(average ? dy * scale : dy, kept);
    dx[0].add(expand(cast(share, dtype), shape));
  });
}

Tensor reduce_axis(const char* op, const Tensor& x, int axis, bool average, bool keep) {
  axis = x.shape().checked_axis(axis, op);
  return reduce(op, x, axis, axis, average,
                keep ? x.shape().with(axis, 1) : x.shape().without(axis));
}

}  // namespace

Tensor sum(const Tensor& x) { return reduce("sum", x, 0, x.rank() - 1, false, {}); }
Tensor mean(const Tensor& x) { return reduce("mean", x, 0, x.rank() - 1, true, {}); }
Tensor sum(const Tensor& x, int axis, bool keep) {
  return reduce_axis("sum", x, axis, false, keep);
}
Tensor mean(const Tensor& x, int axis, bool keep) {
  return reduce_axis("mean", x, axis, true, keep);
}

Tensor argmax(const Tensor& x, int axis) {
  check_real("argmax", x);
  const Shape& shape = x.shape();
  axis = shape.checked_axis(axis, "argmax");
  const int64_t outer = shape.product(0, axis), inner = shape.product(axis + 1);
  Tensor positions = empty(shape.without(axis), DType::i32, x.device());
  x.backend().peaks(dense(x).view().reshaped({outer, 1, shape[axis], inner}),
                    positions.view().reshaped({outer, inner}), {});
  return positions;
}

Peaks find_peaks(const Tensor& maps, int radius) {
  check_real("find_peaks", maps);
  require(maps.rank() == 4 && radius >= 0,
          "find_peaks: needs maps [B, H, W, C] and a radius of 0 or more, got {} and {}",
          maps.shape(), radius);
  require(!needs_grad(maps), "find_peaks: has no gradient; detach the maps or use NoGrad");
  const int64_t batch = maps.size(0), channels = maps.size(3), side = 2 * radius + 1;
  Peaks peaks{empty({batch, channels}, DType::i32, maps.device()),
              empty({batch, channels, side, side}, wide(maps.dtype()), maps.device())};
  maps.backend().peaks(dense(maps), peaks.positions, peaks.windows);
  return peaks;
}

}  // namespace ppap
