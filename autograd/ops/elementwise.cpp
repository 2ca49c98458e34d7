// Any function of tensor/math.h as an op.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

Operand operand_of(const Value& value, const Shape& shape) {
  return value.tensor ? Operand(value.tensor.view().expanded(shape)) : Operand(value.number);
}

/// The real type that a and b give, once both are checked.
DType result_type(const char* op, const Tensor& a, const Tensor& b) {
  DType dtype = DType::bf16;
  for (const Tensor* x : {&a, &b}) {
    if (!*x) continue;
    const bool is_small_integer = x->dtype() == DType::u8 || x->dtype() == DType::i32;
    if (!is_small_integer || x->size() == 0) check_real(op, *x);
    dtype = wider(dtype, is_small_integer ? DType::f32 : x->dtype());
  }
  if (a && b && a.device() != b.device()) {
    fail("{}: needs one device, got {} and {}", op, a.describe(), b.describe());
  }
  return dtype;
}

}  // namespace

Tensor apply(const char* op, math::Function function, const Value& a, const Value& b) {
  require(a.tensor || b.tensor, "{}: needs a tensor", op);
  const Shape shapes[] = {a.tensor.shape(), b.tensor.shape()};
  const Tensor y = empty(broadcast(shapes[0], shapes[1], op), result_type(op, a.tensor, b.tensor),
                         (a.tensor ? a : b).tensor.device());
  y.backend().map({function, math::Part::value, operand_of(a, y.shape()), operand_of(b, y.shape()),
                   0.0, y.view()});

  // Sums need neither input to go back, and a product only the other one.
  const bool is_sum = function == math::Add{}, is_linear = is_sum || function == math::Subtract{};
  const auto saved = [&](const Value& x, const Value& other) {
    const bool unread = is_linear || (function == math::Multiply{} && !needs_grad(other.tensor));
    return !x.tensor ? x : unread ? Value(0.0) : Value(x.tensor.detach());
  };
  return record(
      op, y, {a.tensor, b.tensor},
      [=, a = saved(a, b), b = saved(b, a)](const Tensor& dy, Grads& dx) {
        for (const int i : {0, 1}) {
          if (!dx[i]) continue;
          if (is_sum || (is_linear && i == 0)) {
            dx[i].add(dy);
            continue;
          }
          // A broadcast input's gradient is made at full size, unrounded, and the slot sums it.
          const Tensor stretched =
              shapes[i] == dy.shape() ? Tensor() : empty(dy.shape(), wide(dy.dtype()), dy.device());
          dy.backend().map({function, i == 0 ? math::Part::grad_a : math::Part::grad_b,
                            operand_of(a, dy.shape()), operand_of(b, dy.shape()), dy.view(),
                            stretched ? Target(stretched.view()) : dx[i].target()});
          if (stretched) dx[i].add(stretched);
        }
      });
}

}  // namespace ppap
