// The differentiable operations. All take tensors of any layout; negative axes count from the end.
#pragma once

#include <cmath>

#include "autograd/engine.h"
#include "tensor/backend.h"

namespace ppap {

// Layout (ops/layout.cpp). These share memory with x where they can.

/// One size may be -1.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const Shape& axes);
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t length);
/// Entry `index` along `axis`, which is dropped.
Tensor select(const Tensor& x, int axis, int64_t index);
Tensor expand(const Tensor& x, const Shape& shape);
Tensor contiguous(const Tensor& x);
/// Casting to an integer type ends the history.
Tensor cast(const Tensor& x, DType dtype);
/// x in the type for losses and statistics: f32, or f64 if it is.
inline Tensor widen(const Tensor& x) { return cast(x, wide(x.dtype())); }
Tensor to_device(const Tensor& x, Device device);
/// Parts of different types are joined in the widest.
Tensor concat(const std::vector<Tensor>& parts, int axis);
/// table [R, ...] at i32 `rows` of any shape, giving [rows' shape..., ...]. A negative row reads as
/// zeros. So does one past the end on a GPU; on the CPU that is an error.
Tensor gather(const Tensor& table, const Tensor& rows);

/// Some of a batch's samples, each at most once.
struct Subset {
  Subset(const std::vector<int32_t>& chosen, int64_t batch, Device device);
  Tensor samples;  // i32 [n]: where each lies in the batch. -1 stands for a sample of zeros
  Tensor places;   // i32 [batch]: where each sample of the batch lies in the subset, or -1
};
/// Those samples of x [batch, ...].
Tensor take(const Tensor& x, const Subset& subset);
/// x, with `scale` times `part` [n, ...] added to those samples.
Tensor add_to(const Tensor& x, const Subset& subset, const Tensor& part, double scale = 1);

// Element-wise (ops/elementwise.cpp). Arguments broadcast. The result has the wider real type of
// the tensors; u8 and i32 count as f32.

/// A tensor or a number.
struct Value {
  Value(Tensor tensor) : tensor(std::move(tensor)) {}
  Value(double number) : number(number) {}
  Tensor tensor;
  double number = 0;
};

Tensor apply(const char* op, math::Function function, const Value& a, const Value& b = 0.0);

inline Tensor operator+(const Value& a, const Value& b) { return apply("add", math::Add{}, a, b); }
inline Tensor operator-(const Value& a, const Value& b) {
  return apply("subtract", math::Subtract{}, a, b);
}
inline Tensor operator*(const Value& a, const Value& b) {
  return apply("multiply", math::Multiply{}, a, b);
}
inline Tensor operator/(const Value& a, const Value& b) {
  return apply("divide", math::Divide{}, a, b);
}
inline Tensor operator-(const Tensor& x) { return x * -1.0; }
inline Tensor maximum(const Value& a, const Value& b) {
  return apply("maximum", math::Maximum{}, a, b);
}
inline Tensor minimum(const Value& a, const Value& b) {
  return apply("minimum", math::Minimum{}, a, b);
}
inline Tensor clamp(const Tensor& x, double low, double high) {
  return minimum(maximum(x, low), high);
}
inline Tensor squared_difference(const Value& a, const Value& b) {
  return apply("squared_difference", math::SquaredDifference{}, a, b);
}
/// 1 where it holds, else 0.
inline Tensor less(const Value& a, const Value& b) { return apply("less", math::Less{}, a, b); }
inline Tensor equal(const Value& a, const Value& b) { return apply("equal", math::Equal{}, a, b); }
inline Tensor relu(const Tensor& x) { return apply("relu", math::Relu{}, x); }
inline Tensor gelu(const Tensor& x) { return apply("gelu", math::Gelu{}, x); }
inline Tensor quick_gelu(const Tensor& x) { return apply("quick_gelu", math::QuickGelu{}, x); }
inline Tensor sigmoid(const Tensor& x) { return apply("sigmoid", math::Sigmoid{}, x); }
inline Tensor exp(const Tensor& x) { return apply("exp", math::Exp{}, x); }
inline Tensor log(const Tensor& x) { return apply("log", math::Log{}, x); }
inline Tensor sqrt(const Tensor& x) { return apply("sqrt", math::Sqrt{}, x); }
inline Tensor rsqrt(const Tensor& x) { return apply("rsqrt", math::Rsqrt{}, x); }
inline Tensor square(const Tensor& x) { return apply("square", math::Square{}, x); }
inline Tensor abs(const Tensor& x) { return apply("abs", math::Abs{}, x); }
// Numbers keep their usual functions inside this namespace.
using std::abs, std::exp, std::log, std::sqrt;

// Reductions (ops/reduce.cpp). Sums and means are wide. `keep` leaves the axis, with size 1.

Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, int axis, bool keep = false);
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int axis, bool keep = false);
/// The first maximum's index, as i32.
Tensor argmax(const Tensor& x, int axis);

struct Peaks {
  Tensor positions;  // i32 [B, C]: y W + x of each map's first maximum
  Tensor windows;    // wide [B, C, 2 radius + 1, 2 radius + 1], 0 beyond the edge
};
/// For decoding maps [B, H, W, C]. Refuses maps that need a gradient.
Peaks find_peaks(const Tensor& maps, int radius);

// Products (ops/matmul.cpp)

/// a [..., M, K] times b [K, N], or times b [..., K, N] with the same leading sizes. If the types
/// differ, the product runs in the narrower.
Tensor matmul(const Tensor& a, const Tensor& b);

/// What `linear` can do to its result in the same pass.
struct Epilogue {
  math::Function activation;
  Tensor sample_scale;  // [x's first size]; has no gradient
  Tensor residual;      // like the result
};
/// activation(x weight^T + bias) * sample_scale + residual, for x [..., in] and weight [out, in].
/// The result has the weight's type. The bias is optional.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Epilogue& epilogue = {});

// Images [B, H, W, C] (ops/image.cpp). Convolutions run in the filters' type.

/// filters [out, kh, kw, in]
Tensor conv2d(const Tensor& x, const Tensor& filters, Window window = {});
/// filters [in, kh, kw, out]; a side of n becomes (n - 1) stride - 2 padding + k.
Tensor conv_transpose2d(const Tensor& x, const Tensor& filters, Window window = {});
/// Over squares of side `size`, which must divide H and W.
Tensor average_pool(const Tensor& x, int size);
Tensor max_pool(const Tensor& x, int size);
/// Bilinear, with half-pixel centres and no antialiasing.
Tensor interpolate(const Tensor& x, int64_t height, int64_t width);

// Normalisation over the last axis (ops/norm.cpp)

Tensor softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x);
/// x / max(|x|, 1e-12), wide.
Tensor unit(const Tensor& x);
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon = 1e-5);

/// Whose samples give batch statistics. A rank that is `standing_in` has none of its own in this
/// batch: it runs a dummy to keep in step with the others, and adds nothing.
enum class Sharing : uint8_t { this_rank, all_ranks, standing_in };

struct BatchNormOptions {
  Tensor running_mean, running_variance;  // [C], wide; updated in place when training
  bool training = true;
  bool relu = false;
  Tensor residual;  // added before the ReLU
  double momentum = 0.1, epsilon = 1e-5;
  Sharing sharing = Sharing::this_rank;
};
/// Each channel of x [..., C] by its statistics over all other axes.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& shift,
                  const BatchNormOptions& options);

// Attention (ops/attention.cpp). Each head takes an equal share of the width.

/// q [B, Sq, width] on k and v [B, Sk, width].
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, int heads, bool causal = false);
/// The same on one packed projection [B, S, 3 width], in the order q, k, v.
Tensor self_attention(const Tensor& qkv, int heads, bool causal = false);

}  // namespace ppap
