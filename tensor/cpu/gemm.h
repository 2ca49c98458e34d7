// The matrix product under matmul, convolution and attention.
#pragma once

#include "tensor/cpu/kernels.h"

namespace ppap::cpu::PPAP_BUILD {

/// Images [B, H, W, C] read as a matrix that is never built whole: a row for each position of a
/// window, holding the window's pixels, with zeros outside the image.
struct Patches {
  int64_t height, width, channels;
  int64_t down, across;  // the window's positions in one image
  int64_t window_height, window_width;
  int64_t step, top, left;  // position (i, j) starts at pixel (top + i step, left + j step)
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

}  // namespace ppap::cpu::PPAP_BUILD
