// The one list of kernels. Each device implements all of it.
//
// Shapes are checked and outputs allocated above this seam, and no view is empty. Unless a comment
// says otherwise, views are dense and share one real type T (f32, bf16, or f64 on the CPU); those
// marked "wide" are wide(T); those marked "optional" may be absent. Images are [B, H, W, C].
// Arithmetic is in wide(T). Sums run in a fixed order, so equal inputs give equal bits.
// Kernels may run later than the call, but run in the order of the calls.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "tensor/math.h"
#include "tensor/threads.h"
#include "tensor/view.h"

namespace ppap {

/// An input of `map`: a view, or `constant` everywhere if the view is absent.
struct Operand : View {
  Operand(double constant = 0) : constant(constant) {}
  Operand(const View& view) : View(view) {}
  double constant = 0;
};

/// out = function(a, b), or dy times its slope. All have out's shape, any strides, and each its own
/// type: f32, bf16 or f64, and for inputs also u8 or i32. `out` may be the same memory as an input.
struct Map {
  math::Function function;
  math::Part part = math::Part::value;
  Operand a, b, dy;
  Target out;
};

/// z = a b + bias; out = activation(z) * row_scale + addend.
///
/// a [M, K] and b [K, N] each have stride 1 along one of their two axes, and a stride along the
/// other that does not make rows overlap. All three may instead have a leading batch axis, of
/// stride 0 or more; `addend` is then the only extra allowed.
struct Matmul {
  View a, b;
  View out;   // [M, N], T or wide
  View bias;  // [N], wide, optional
  math::Function activation;
  View preactivation;  // receives z; like out, optional
  View row_scale;      // [S], wide, optional: entry s scales rows [s M/S, (s + 1) M/S)
  View addend;         // like out, and may be out itself; optional
  /// Set if b is a weight that will not change: the back end may keep its own form of b here.
  std::shared_ptr<void>* prepared_b = nullptr;
  /// Allows such a weight to be rounded to 255 steps a column, around 0, and a to 256 steps between
  /// each row's least and greatest value, 0 included. Only the CPU makes use of it.
  bool int8 = false;
};

/// The way back through Matmul's extras: dz = dy * row_scale * activation'(z); dbias = column sums.
struct EpilogueGrad {
  View dy;  // [M, N]
  math::Function activation;
  View preactivation, row_scale;  // optional
  View dz;                        // optional; may be dy itself
  Target dbias;                   // wide, optional
};

/// out [n, C] = scale * table [R, C] at rows i32 [n] + addend. A row outside [0, R) reads as zeros.
struct Gather {
  View table, rows, out;
  double scale = 1;
  View addend;  // like out, and may be out itself; optional
};

/// Cross-correlation of x [B, H, W, Cin] with filters [Cout, kh, kw, Cin], zero-padded.
struct Window {
  int stride = 1, padding = 0;
};

/// `prepared` is as Matmul::prepared_b.
struct Filters : View {
  Filters(const View& view, std::shared_ptr<void>* prepared = nullptr)
      : View(view), prepared(prepared) {}
  std::shared_ptr<void>* prepared;
};

/// out = softmax(q k^T / sqrt(D)) v for each batch entry and head.
/// q, out, and their gradients are [B, Sq, heads, D]; k and v are [B, Sk, heads, D]. Their last
/// stride is 1; the others are free, so they can be slices of one packed projection.
struct AttentionArgs {
  View q, k, v, out;
  View log_sums;        // [B, heads, Sq], wide: log of each softmax's denominator
  bool causal = false;  // query i sees keys 0..i; Sq equals Sk
};

/// Normalises each row of x [R, C].
struct LayerNormArgs {
  View x;
  View scale, shift;  // [C], wide
  View statistics;    // [R, 2], wide: mean and 1 / deviation; written forward, read backward
  double epsilon = 1e-5;
};

/// y = relu(normalised(x) * scale + shift + addend) over the columns of x [R, C].
///
/// Each direction has two steps, so that ranks can add up the `sums` in between. Sums are f64
/// [2 C + 1]: C first sums, C second sums, and the number of rows.
struct BatchNormArgs {
  View x, y;          // backward reads y only for the ReLU's mask
  View scale, shift;  // [C], wide
  View statistics;    // [2, C], wide: mean and 1 / deviation; written forward, read backward
  bool relu = false;
  double epsilon = 1e-5;
};

/// Running statistics, [C] and wide. They move by `momentum` towards the batch's mean and unbiased
/// variance, unless those are not finite.
struct RunningMoments {
  View mean, variance;
  double momentum = 0.1;
};

enum class Pooling : uint8_t { average, maximum };

/// Elements 4 g to 4 g + 3 of row r of `out` come from
/// Philox(seed, g, first_sample + r, stream, *step): uniform(0..3), or normals(0) and normals(2).
struct RandomFill {
  enum class Kind : uint8_t { uniform, normal } kind = Kind::uniform;
  uint64_t seed = 0;
  uint32_t stream = 0;
  int64_t first_sample = 0;
  View step;  // one i64, in device memory so that a replayed graph draws new numbers
  View out;   // [samples, n], wide
};

/// A run of at most `max_size` weights of one parameter.
struct WeightRun {
  static constexpr int max_size = 16384;
  void* master;    // wide
  Bf16* working;   // refreshed from the master; may be null
  int64_t offset;  // into the flat gradient and moment buffers; a multiple of 16
  int32_t size;
  float rate_factor;
  double decay;
};

/// One optimiser step on all weights, by math::UpdateRule. If the gradient's norm is not finite,
/// nothing changes. If it exceeds `max_norm`, the gradient is scaled to that.
struct Update {
  View runs;                      // u8 [count, sizeof(WeightRun)]
  View gradients, first, second;  // flat and wide. AdamW if `second` is present, else SGD
  View schedule;                  // f64 [3]: learning rate, unbias1, unbias2
  View squared_norm;              // one wide value
  double beta1 = 0, beta2 = 0, epsilon = 0, max_norm = 0;
};

/// Recorded kernels, with their arguments and addresses. It owns the memory that they use.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

struct MemoryUse {
  size_t in_use = 0, peak = 0;
};

/// Memory, transfers and replay on one device.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// Such as "CPU, AVX-512 with BF16" or the card's name.
  virtual std::string description() const = 0;
  virtual bool has_fast_bf16() const = 0;

  /// Aligned to 256 bytes. Memory may be released while kernels that use it are still queued.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  virtual MemoryUse memory_use() const = 0;
  /// In order with the kernels. `host` may be reused on return. Throws during capture.
  virtual void upload(const void* host, void* device, size_t bytes) = 0;
  /// Starts to read, in order with the kernels. Calling the result waits for the earlier kernels
  /// alone, and fills `host`. Throws during capture.
  [[nodiscard]] virtual std::function<void()> download(const void* device, void* host,
                                                       size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Records, without running them, the kernels that `body` calls. It has run eagerly on the same
  /// shapes before. A device that gains nothing by it returns null, and does not call `body`.
  virtual std::unique_ptr<Graph> capture(Callback<> body) = 0;

  /// Starts to replace dense f32 or f64 `values` by their sum over all ranks (tensor/ranks.h), once
  /// earlier kernels are done. Later kernels run meanwhile, and must leave the values alone until
  /// `finish_sums`. Both can be captured.
  virtual void begin_sum(const View& values) = 0;
  virtual void finish_sums() = 0;

  /// Choices made by timing, as text that a run saves and a resumed run restores.
  virtual std::string tuning() const = 0;
  virtual void restore_tuning(const std::string& saved) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Same shape, any strides, any two types. Reals round to nearest, and truncate to integers.
  virtual void copy(const View& from, const View& to) = 0;
  virtual void map(const Map& args) = 0;
  /// out [n] = 0, 1, 2, ... (wide)
  virtual void iota(const View& out) = 0;
  virtual void random(const RandomFill& args) = 0;

  /// out [O, I] = scale * the sum over n of x [O, n, I], or of its squares. out is T or wide.
  virtual void sum(const View& x, bool squares, double scale, const Target& out) = 0;
  /// The first row-major maximum of each map in x [B, H, W, C]. positions is i32 [B, C] and gets
  /// y W + x. windows, optional, wide [B, C, s, s] with s odd, gets the values around it, and 0
  /// beyond the map's edge.
  virtual void peaks(const View& x, const View& positions, const View& windows) = 0;

  virtual void gather(const Gather& args) = 0;
  /// dtable[r] = the sum of dy[i] where rows[i] is r, in the order of i. dtable is T or wide.
  virtual void gather_grad(const View& dy, const View& rows, const Target& dtable) = 0;

  virtual void matmul(const Matmul& args) = 0;
  virtual void epilogue_grad(const EpilogueGrad& args) = 0;

  virtual void conv(const View& x, const Filters& filters, Window window, const View& y) = 0;
  /// Also the forward pass of a transposed convolution.
  virtual void conv_input_grad(const View& dy, const Filters& filters, Window window,
                               const Target& dx) = 0;
  /// dfilters is T or wide.
  virtual void conv_filter_grad(const View& x, const View& dy, Window window,
                                const Target& dfilters) = 0;
  /// Squares of side `size` that tile x exactly. A maximum's gradient goes to the first one.
  virtual void pool(const View& x, Pooling kind, int size, const View& y) = 0;
  /// x is present for the maximum only.
  virtual void pool_grad(const View& x, const View& dy, Pooling kind, int size,
                         const Target& dx) = 0;

  /// Along the rows of x [R, C]; its logarithm if `logarithm`.
  virtual void softmax(const View& x, bool logarithm, const View& y) = 0;
  virtual void softmax_grad(const View& y, const View& dy, bool logarithm, const View& dx) = 0;
  virtual void attention(const AttentionArgs& args) = 0;
  virtual void attention_grad(const AttentionArgs& args, const View& dout, const View& dq,
                              const View& dk, const View& dv) = 0;

  virtual void layer_norm(const LayerNormArgs& args, const View& y) = 0;
  /// Each gradient is optional. Adding to dx is what fuses a residual branch's sum.
  virtual void layer_norm_grad(const LayerNormArgs& args, const View& dy, const Target& dx,
                               const Target& dscale, const Target& dshift) = 0;

  /// sums = those of x and of x^2.
  virtual void batch_norm_sums(const View& x, const View& sums) = 0;
  /// Without `sums` it normalises by the running moments, and leaves them alone. addend is
  /// optional.
  virtual void batch_norm(const BatchNormArgs& args, const View& sums,
                          const RunningMoments& running, const View& addend) = 0;
  /// With g = dy where the ReLU passed: sums = those of g and of g * normalised(x). They are also
  /// the optional dshift and dscale.
  virtual void batch_norm_grad_sums(const BatchNormArgs& args, const View& dy, const View& sums,
                                    const Target& dscale, const Target& dshift) = 0;
  /// dx = scale / deviation * (g - mean(g) - normalised(x) * mean(g * normalised(x))), where the
  /// means are 0 without `sums`; daddend = g. Both are optional.
  virtual void batch_norm_grad(const BatchNormArgs& args, const View& dy, const View& sums,
                               const View& dx, const View& daddend) = 0;

  virtual void update(const Update& args) = 0;
};

}  // namespace ppap
