// The matrix product under matmul, convolution and attention.
#pragma once

#include "tensor/cpu/kernels.h"

namespace ppap::cpu::PPAP_BUILD {

/// Images read as a matrix that is never built: a row for each position of a window, holding the
/// window's lines in turn. Every window lies inside its image.
struct Patches {
  int64_t down, across;            // the window's positions in one image
  int64_t step_down, step_across;  // this and the rest are in elements
  int64_t image, line;             // the strides of the images, and of their lines
  int64_t run;                     // the length of a window's line
  bool has_slack = true;           // a vector can be read past any window
};

/// An input: row-major in memory, and used as it is or transposed.
struct Matrix {
  const void* data;
  int64_t stride = 0;
  bool transposed = false;
  const Patches* patches = nullptr;  // if set, `data` is images; such an `a` cannot be transposed
  bool zero_padded = false;          // a zero follows each row
};

/// Spreads result row (b, i, j) of [B, down, across] over a larger image.
struct Scatter {
  int64_t down, across;
  int64_t image_stride, down_stride;  // in elements; `Output::stride` steps across
};

/// The result, and Matmul's extras. All matrices here have the same type and layout.
struct Output {
  void* data;
  DType dtype;
  int64_t stride;
  const void* addend = nullptr;
  const Scatter* scatter = nullptr;
  const Real* bias = nullptr;
  math::Function activation;
  void* preactivation = nullptr;
  const Real* row_scale = nullptr;
  int64_t rows_per_scale = 1;
};

/// out [m, n] = a [m, k] b [k, n]
struct Product {
  DType dtype;  // of a and b
  int64_t m, n, k;
  Matrix a, b;
  Output out;
  std::shared_ptr<void>* prepared_b = nullptr;
};

/// Uses all threads, unless it is called from a task. The result does not depend on their number.
void gemm(const Product& product);

/// The same in 8-bit integers, as Matmul::int8 describes. `a` is plain, and `b` is a transposed
/// weight with `prepared_b`.
void gemm_int8(const Product& product);

}  // namespace ppap::cpu::PPAP_BUILD
