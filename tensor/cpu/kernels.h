// The CPU back end. Every file that includes this is compiled once for each instruction set.
#pragma once

#include "tensor/cpu/runtime.h"
#include "tensor/cpu/simd.h"

namespace ppap::cpu::PPAP_BUILD {

class Kernels final : public Backend {
 public:
  // elementwise.cpp
  void copy(const View& from, const View& to) override;
  void map(const Map& args) override;
  void iota(const View& out) override;
  void random(const RandomFill& args) override;
  void update(const Update& args) override;
  // reduce.cpp
  void sum(const View& x, bool squares, double scale, const Target& out) override;
  void peaks(const View& x, const View& positions, const View& windows) override;
  void gather(const Gather& args) override;
  void gather_grad(const View& dy, const View& rows, const Target& dtable) override;
  void pool(const View& x, Pooling kind, int size, const View& y) override;
  void pool_grad(const View& x, const View& dy, Pooling kind, int size, const Target& dx) override;
  // matmul.cpp
  void matmul(const Matmul& args) override;
  void epilogue_grad(const EpilogueGrad& args) override;
  // conv.cpp
  void conv(const View& x, const Filters& filters, Window window, const View& y) override;
  void conv_input_grad(const View& dy, const Filters& filters, Window window,
                       const Target& dx) override;
  void conv_filter_grad(const View& x, const View& dy, Window window,
                        const Target& dfilters) override;
  // attention.cpp
  void softmax(const View& x, bool logarithm, const View& y) override;
  void softmax_grad(const View& y, const View& dy, bool logarithm, const View& dx) override;
  void attention(const AttentionArgs& args) override;
  void attention_grad(const AttentionArgs& args, const View& dout, const View& dq, const View& dk,
                      const View& dv) override;
  // norm.cpp
  void layer_norm(const LayerNormArgs& args, const View& y) override;
  void layer_norm_grad(const LayerNormArgs& args, const View& dy, const Target& dx,
                       const Target& dscale, const Target& dshift) override;
  void batch_norm_sums(const View& x, const View& sums) override;
  void batch_norm(const BatchNormArgs& args, const View& sums, const RunningMoments& running,
                  const View& addend) override;
  void batch_norm_grad_sums(const BatchNormArgs& args, const View& dy, const View& sums,
                            const Target& dscale, const Target& dshift) override;
  void batch_norm_grad(const BatchNormArgs& args, const View& dy, const View& sums, const View& dx,
                       const View& daddend) override;
};

Backend& kernels();

/// Elements in a task of a memory-bound kernel: enough to hide the cost of handing it out.
constexpr int64_t task_elements = 16384;

/// out = math::evaluate(a, b, dy) on buffers that hold `count` rounded up to whole vectors.
/// Arguments that the function does not read may be null.
void evaluate(math::Function function, math::Part part, const Real* a, const Real* b,
              const Real* dy, Real* out, int64_t count);

template <class T>
PPAP_INLINE void store_or_add(T* to, Vec x, int n, bool add) {
  store(to, add ? x + load(to, n) : x, n);
}

/// `width` sums over many rows, taken in parallel and in an order that only the shape decides.
class ColumnSums {
 public:
  /// `add_rows(begin, end, sums)` adds its rows' terms to `sums`, which start as 0.
  /// Rows are `row_elements` long in memory.
  ColumnSums(int64_t rows, int64_t row_elements, int64_t width,
             Callback<int64_t, int64_t, Real*> add_rows);
  double operator[](int64_t column) const { return totals_.as<double>()[column]; }
  /// Writes sums [first, first + to.size()) to a wide target, if it is present.
  void write(int64_t first, const Target& to) const;

 private:
  Temporary totals_;
};

}  // namespace ppap::cpu::PPAP_BUILD
