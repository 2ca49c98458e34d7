// What the ops check of their arguments, and how they bring them into the form that kernels take.
#pragma once

#include "autograd/ops.h"
#include "autograd/profiler.h"

namespace ppap {

/// x must be real, not empty, and have at least `min_rank` axes; each of `others` that is present
/// must be real and on x's device.
inline void check_real(const char* op, const Tensor& x, int min_rank = 0,
                       std::initializer_list<const Tensor*> others = {}) {
  if (!x || !is_real(x.dtype()) || x.size() == 0) {
    fail("{}: needs a real tensor that is not empty, got {}", op, x.describe());
  }
  require(x.rank() >= min_rank, "{}: needs at least {} {}, got {}", op, min_rank,
          min_rank == 1 ? "axis" : "axes", x.shape());
  require(x.device().is_cpu() || x.dtype() != DType::f64, "{}: f64 runs on the CPU only", op);
  for (const Tensor* other : others) {
    if (!*other) continue;
    check_real(op, *other);
    if (other->device() != x.device()) {
      fail("{}: needs one device, got {} and {}", op, x.describe(), other->describe());
    }
  }
}

inline void check_shape(const char* op, const char* name, const Tensor& x, const Shape& expected) {
  if (!x || x.shape() != expected) {
    fail("{}: {} must have shape {}, got {}", op, name, expected, x ? x.shape().str() : "none");
  }
}

/// x as a dense tensor of this type, still connected to its history. Absent stays absent.
inline Tensor dense_as(const Tensor& x, DType dtype) { return x ? contiguous(cast(x, dtype)) : x; }

/// The same, without history, for a tensor that backward needs only if `wanted`.
inline Tensor saved_if(bool wanted, const Tensor& x) { return wanted ? x.detach() : Tensor(); }

inline Target reshaped(const Target& target, const Shape& shape) {
  return target ? Target(target.reshaped(shape), target.add) : target;
}

/// Has `kernel(target)` fill a slot, for kernels that write `like`'s type only. A leaf's gradient
/// is wider than a bf16 input, and then goes through a temporary.
template <class Kernel>
void write_as(const Tensor& like, Slot& slot, const Kernel& kernel) {
  const Target target = slot.target();
  if (!target || target.dtype == like.dtype()) return kernel(target);
  const Tensor narrow = empty(target.shape, like.dtype(), like.device());
  kernel(Target(narrow.view()));
  like.backend().map({.a = narrow.view(), .out = target});
}

inline DType wider(DType a, DType b) { return size_of(a) >= size_of(b) ? a : b; }
inline DType narrower(DType a, DType b) { return size_of(a) <= size_of(b) ? a : b; }

}  // namespace ppap
