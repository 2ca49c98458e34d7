// Element-wise maths: one definition for every device and precision.
//
// V is a SIMD vector on the CPU (tensor/cpu/simd.h) and a one-float wrapper on the GPU. It is made
// from a number, has + - * / < > ==, and brings its own exp, log, sqrt, erf and
// select(condition, if_true, if_false).
//
// A new function is a struct here, a name in `Functions`, and a line in autograd/ops.h.
#pragma once

#include <type_traits>

#include "tensor/dtype.h"

namespace ppap::math {

#define PPAP_FORMULA \
  template <class V> \
  static PPAP_HOST_DEVICE V

PPAP_FORMULA logistic(V x) { return V(1) / (V(1) + exp(V(0) - x)); }

/// a, or b if that is NaN.
PPAP_FORMULA unless_nan(V a, V b) {
  return select(b == b, a, b);  // NOLINT(misc-redundant-expression)
}

// Functions of one argument have a value and a slope. Any of them can end a matmul.

struct Identity {
  PPAP_FORMULA value(V x) { return x; }
  PPAP_FORMULA slope(V) { return V(1); }
};

struct Relu {
  PPAP_FORMULA value(V x) { return select(x < V(0), V(0), x); }  // keeps NaN
  PPAP_FORMULA slope(V x) { return select(x > V(0), V(1), V(0)); }
};

/// x * P(normal < x)
struct Gelu {
  PPAP_FORMULA below(V x) { return V(0.5) + V(0.5) * erf(x * V(0.7071067811865476)); }
  PPAP_FORMULA value(V x) { return x * below(x); }
  PPAP_FORMULA slope(V x) { return below(x) + x * V(0.3989422804014327) * exp(V(-0.5) * x * x); }
};

struct QuickGelu {
  PPAP_FORMULA value(V x) { return x * logistic(V(1.702) * x); }
  PPAP_FORMULA slope(V x) {
    const V z = V(1.702) * x, s = logistic(z);
    return s + z * s * (V(1) - s);
  }
};

struct Sigmoid {
  PPAP_FORMULA value(V x) { return logistic(x); }
  PPAP_FORMULA slope(V x) {
    const V s = logistic(x);
    return s * (V(1) - s);
  }
};

struct Exp {
  PPAP_FORMULA value(V x) { return exp(x); }
  PPAP_FORMULA slope(V x) { return exp(x); }
};

struct Log {
  PPAP_FORMULA value(V x) { return log(x); }
  PPAP_FORMULA slope(V x) { return V(1) / x; }
};

struct Sqrt {
  PPAP_FORMULA value(V x) { return sqrt(x); }
  PPAP_FORMULA slope(V x) { return V(0.5) / sqrt(x); }
};

struct Rsqrt {
  PPAP_FORMULA value(V x) { return V(1) / sqrt(x); }
  PPAP_FORMULA slope(V x) { return V(-0.5) / (x * sqrt(x)); }
};

struct Square {
  PPAP_FORMULA value(V x) { return x * x; }
  PPAP_FORMULA slope(V x) { return x + x; }
};

struct Abs {
  PPAP_FORMULA value(V x) { return select(x < V(0), V(0) - x, x); }
  PPAP_FORMULA slope(V x) { return select(x < V(0), V(-1), Relu::slope(x)); }
};

// Functions of two arguments have a slope along each.

struct Binary {};

struct Add : Binary {
  PPAP_FORMULA value(V a, V b) { return a + b; }
  PPAP_FORMULA slope_a(V, V) { return V(1); }
  PPAP_FORMULA slope_b(V, V) { return V(1); }
};

struct Subtract : Binary {
  PPAP_FORMULA value(V a, V b) { return a - b; }
  PPAP_FORMULA slope_a(V, V) { return V(1); }
  PPAP_FORMULA slope_b(V, V) { return V(-1); }
};

struct Multiply : Binary {
  PPAP_FORMULA value(V a, V b) { return a * b; }
  PPAP_FORMULA slope_a(V, V b) { return b; }
  PPAP_FORMULA slope_b(V a, V) { return a; }
};

struct Divide : Binary {
  PPAP_FORMULA value(V a, V b) { return a / b; }
  PPAP_FORMULA slope_a(V, V b) { return V(1) / b; }
  PPAP_FORMULA slope_b(V a, V b) { return (V(0) - a) / b / b; }
};

/// A tie goes to a, and so does its gradient. NaN on either side gives NaN.
struct Maximum : Binary {
  PPAP_FORMULA value(V a, V b) { return select(a < b, b, unless_nan(a, b)); }
  PPAP_FORMULA slope_a(V a, V b) { return select(a < b, V(0), V(1)); }
  PPAP_FORMULA slope_b(V a, V b) { return select(a < b, V(1), V(0)); }
};

struct Minimum : Binary {
  PPAP_FORMULA value(V a, V b) { return select(a > b, b, unless_nan(a, b)); }
  PPAP_FORMULA slope_a(V a, V b) { return select(a > b, V(0), V(1)); }
  PPAP_FORMULA slope_b(V a, V b) { return select(a > b, V(1), V(0)); }
};

struct SquaredDifference : Binary {
  PPAP_FORMULA value(V a, V b) { return (a - b) * (a - b); }
  PPAP_FORMULA slope_a(V a, V b) { return V(2) * (a - b); }
  PPAP_FORMULA slope_b(V a, V b) { return V(2) * (b - a); }
};

/// Comparisons give 1 or 0, and are flat.
struct Comparison : Binary {
  PPAP_FORMULA slope_a(V, V) { return V(0); }
  PPAP_FORMULA slope_b(V, V) { return V(0); }
};

struct Less : Comparison {
  PPAP_FORMULA value(V a, V b) { return select(a < b, V(1), V(0)); }
};

struct Equal : Comparison {
  PPAP_FORMULA value(V a, V b) { return select(a == b, V(1), V(0)); }
};

template <class... F>
struct List {
  template <class Wanted>
  static constexpr int index_of() {
    int index = 0;
    (void)((std::is_same_v<F, Wanted> || (++index, false)) || ...);
    return index;
  }
  /// Calls `visitor(F{})` for the function with this index.
  template <class Visitor>
  static void visit(int index, const Visitor& visitor) {
    (void)((index-- == 0 && (visitor(F{}), true)) || ...);
  }
};

using Functions =
    List<Identity, Relu, Gelu, QuickGelu, Sigmoid, Exp, Log, Sqrt, Rsqrt, Square, Abs, Add,
         Subtract, Multiply, Divide, Maximum, Minimum, SquaredDifference, Less, Equal>;

template <class F>
constexpr bool is_binary = std::is_base_of_v<Binary, F>;

/// One of `Functions`, chosen at run time: `Function f = math::Relu{}`.
struct Function {
  constexpr Function() = default;
  template <class F>
  constexpr Function(F) : index(Functions::index_of<F>()), binary(is_binary<F>) {}
  bool operator==(const Function&) const = default;

  int index = 0;
  bool binary = false;
};

/// What a kernel wants of a function: its value, or dy times its slope along a or b.
enum class Part : uint8_t { value, grad_a, grad_b };

template <class F, Part part, class V>
PPAP_HOST_DEVICE V evaluate(V a, [[maybe_unused]] V b, [[maybe_unused]] V dy) {
  if constexpr (!is_binary<F> && part == Part::value)
    return F::value(a);
  else if constexpr (!is_binary<F>)
    return dy * F::slope(a);
  else if constexpr (part == Part::value)
    return F::value(a, b);
  else if constexpr (part == Part::grad_a)
    return dy * F::slope_a(a, b);
  else
    return dy * F::slope_b(a, b);
}

/// One optimiser update of one weight. `rate` and `decay` already hold the group's factors.
template <class V>
struct UpdateRule {
  V rate, decay, beta1, beta2, epsilon;
  V unbias1, unbias2;  // 1 / (1 - beta^t)

  PPAP_HOST_DEVICE V adamw(V weight, V gradient, V& mean, V& square) const {
    mean = beta1 * mean + (V(1) - beta1) * gradient;
    square = beta2 * square + (V(1) - beta2) * gradient * gradient;
    return weight - rate * (decay * weight + mean * unbias1 / (sqrt(square * unbias2) + epsilon));
  }

  PPAP_HOST_DEVICE V sgd(V weight, V gradient, V& velocity) const {
    velocity = beta1 * velocity + gradient + decay * weight;
    return weight - rate * velocity;
  }
};

#undef PPAP_FORMULA

}  // namespace ppap::math
