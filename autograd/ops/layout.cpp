// Ops that move or relabel elements.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

/// For results that hold x's values in x's shape, or stretched from it.
void pass_through(const Tensor& dy, Grads& dx) { dx[0].add(dy); }

View as_rows(const View& x) { return x ? x.reshaped({x.shape[0], -1}) : x; }

/// scale * x[rows] + addend. No row is read twice, so the gradient is a gather by `inverse`.
Tensor move_rows(const char* op, const Tensor& x, const Tensor& rows, const Tensor& inverse,
                 double scale = 1, const Tensor& addend = {}) {
  check_real(op, x, 1, {&addend});
  require(x.size(0) == inverse.size() && x.device() == rows.device(),
          "{}: needs {} samples on {}, got {}", op, inverse.size(), rows.device().str(),
          x.describe());
  const Tensor y = empty(x.shape().with(0, rows.size()), x.dtype(), x.device());
  if (addend) check_shape(op, "the batch", addend, y.shape());
  y.backend().gather(
      {as_rows(dense(x)), rows, as_rows(y), scale, addend ? as_rows(dense(addend)) : View()});
  return record(op, y, {x, addend}, [inverse, scale](const Tensor& dy, Grads& dx) {
    write_as(dy, dx[0], [&](const Target& to) {
      if (!to) return;
      dy.backend().gather(
          {as_rows(dense(dy)), inverse, as_rows(to), scale, to.add ? as_rows(to) : View()});
    });
    dx[1].add(dy);
  });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Tensor values = dense(x);
  return record(
      "reshape", values.detach(values.view().reshaped(shape)), {x},
      [shape = x.shape()](const Tensor& dy, Grads& dx) { dx[0].add(reshape(dy, shape)); });
}

Tensor permute(const Tensor& x, const Shape& axes) {
  const Tensor y = x.detach(x.view().permuted(axes));
  Shape inverse = axes;
  for (int i = 0; i < axes.rank(); ++i) inverse[static_cast<int>(axes[i])] = i;
  return record("permute", y, {x},
                [inverse](const Tensor& dy, Grads& dx) { dx[0].add(permute(dy, inverse)); });
}

Tensor transpose(const Tensor& x, int first, int second) {
  return record("transpose", x.detach(x.view().transposed(first, second)), {x},
                [=](const Tensor& dy, Grads& dx) { dx[0].add(transpose(dy, first, second)); });
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t length) {
  const Tensor y = x.detach(x.view().sliced(axis, start, length));
  if (length == x.size(axis)) return x;
  return record("slice", y, {x}, [=](const Tensor& dy, Grads& dx) {
    if (dy.size() == 0) return dx[0].add_nothing();
    const View part = dx[0].zeroed_target().sliced(axis, start, length);
    dy.backend().map({.a = dy.view(), .out = {part, true}});
  });
}

Tensor select(const Tensor& x, int axis, int64_t index) {
  const Tensor one = slice(x, axis, index, 1);
  return record(
      "select", one.detach(one.view().selected(axis, 0)), {one},
      [shape = one.shape()](const Tensor& dy, Grads& dx) { dx[0].add(reshape(dy, shape)); });
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return record("expand", x.detach(x.view().expanded(shape)), {x}, pass_through);
}

Tensor contiguous(const Tensor& x) {
  if (x.is_dense()) return dense(x).with_history(x.history());
  return record("contiguous", copy_of(x), {x}, pass_through);
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Tensor y = copy_of(x, dtype, x.device());
  return is_real(dtype) || dtype == DType::f16 ? record("cast", y, {x}, pass_through) : y;
}

Tensor to_device(const Tensor& x, Device device) {
  if (x.device() == device) return x;
  return record("to_device", copy_of(x, x.dtype(), device), {x}, pass_through);
}

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "concat: needs at least one tensor");
  const Tensor& head = parts[0];
  axis = head.shape().checked_axis(axis, "concat");
  DType dtype = head.dtype();
  std::vector<int64_t> starts{0};
  for (const Tensor& part : parts) {
    if (part.rank() != head.rank() || part.shape().with(axis, 0) != head.shape().with(axis, 0) ||
        part.device() != head.device() || is_real(part.dtype()) != is_real(dtype)) {
      fail("concat: {} and {} cannot be joined along axis {}", head.describe(), part.describe(),
           axis);
    }
    dtype = wider(dtype, part.dtype());
    starts.push_back(starts.back() + part.size(axis));
  }
  const auto piece = [axis, starts](const Tensor& whole, size_t i) {
    return whole.detach(whole.view().sliced(axis, starts[i], starts[i + 1] - starts[i]));
  };
  const Tensor y = empty(head.shape().with(axis, starts.back()), dtype, head.device());
  for (size_t i = 0; i < parts.size(); ++i) piece(y, i).assign(parts[i]);
  return record("concat", y, parts, [piece](const Tensor& dy, Grads& dx) {
    for (size_t i = 0; i < dx.size(); ++i) {
      const Tensor part = piece(dy, i);
      part.size() > 0 ? dx[i].add(part) : dx[i].add_nothing();
    }
  });
}

Tensor gather(const Tensor& table, const Tensor& rows) {
  check_real("gather", table, 1);
  if (!rows || rows.dtype() != DType::i32 || rows.size() == 0 || rows.device() != table.device()) {
    fail("gather: needs i32 rows on the table's device, got {}", rows.describe());
  }
  const int64_t count = table.size(0);
  const Tensor flat = dense(reshape(rows, {-1}));
  for (int64_t i = 0; flat.device().is_cpu() && i < flat.size(); ++i) {
    const int32_t row = flat.view().as<int32_t>()[i];
    require(row < count, "gather: row {} is past the end of a table of shape {}", row,
            table.shape());
  }
  Shape shape = rows.shape();
  for (const int64_t size : table.shape().without(0)) shape.push_back(size);
  const Tensor y = empty(shape, table.dtype(), table.device());
  y.backend().gather({as_rows(dense(table)), flat, y.view().reshaped({flat.size(), -1})});
  return record("gather", y, {table, flat}, [flat, count](const Tensor& dy, Grads& dx) {
    dy.backend().gather_grad(dense(dy).view().reshaped({flat.size(), -1}), flat,
                             reshaped(dx[0].target(), {count, -1}));
  });
}

Subset::Subset(const std::vector<int32_t>& chosen, int64_t batch, Device device) {
  require(!chosen.empty(), "subset: needs at least one sample");
  std::vector<int32_t> both(batch, -1);
  for (int place = 0; place < std::ssize(chosen); ++place) {
    const int32_t sample = chosen[place];
    if (sample == -1) continue;
    require(sample >= 0 && sample < batch && both[sample] < 0,
            "subset: sample {} is named twice, or is not in a batch of {}", sample, batch);
    both[sample] = place;
  }
  both.append_range(chosen);
  const Tensor uploaded = tensor_of(both, {-1}, device);
  places = slice(uploaded, 0, 0, batch);
  samples = slice(uploaded, 0, batch, std::ssize(chosen));
}

Tensor take(const Tensor& x, const Subset& subset) {
  return move_rows("take", x, subset.samples, subset.places);
}

Tensor add_to(const Tensor& x, const Subset& subset, const Tensor& part, double scale) {
  check_real("add_to", x, 1);
  return move_rows("add_to", cast(part, x.dtype()), subset.places, subset.samples, scale, x);
}

}  // namespace ppap
