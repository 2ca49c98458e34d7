// Convolution and its two gradients, as products with a matrix of patches.
#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

Patches patches_of(const Shape& x, const Shape& filters, const Shape& y, Window window) {
  return {x[1],           x[2],          x[3],
          y[1],           y[2],          filters[1],
          filters[2],     window.stride, -window.padding,
          -window.padding};
}

/// Along one axis, the input pixels phase, phase + stride, ... all meet the same filter taps:
/// last_tap, last_tap - stride, ... For pixel number i of them, these read dy from start + i on.
struct Phase {
  Phase(int64_t phase, int64_t size, int64_t kernel, Window window)
      : pixels(ceil_div(size - phase, window.stride)) {
    const int64_t first_tap = (phase + window.padding) % window.stride;
    taps = ceil_div(kernel - first_tap, window.stride);
    last_tap = first_tap + (taps - 1) * window.stride;
    start = (phase + window.padding) / window.stride - (taps - 1);
  }
  int64_t pixels, taps, last_tap, start;
};

}  // namespace

// y [pixels, out] = patches(x) filters^T
void Kernels::conv(const View& x, const View& filters, Window window, const View& y) {
  const Patches patches = patches_of(x.shape, filters.shape, y.shape, window);
  const int64_t outputs = filters.shape[0], depth = filters.shape.product(1);
  gemm({x.dtype, y.shape.product(0, 3), outputs, depth, Matrix{.data = x.data, .patches = &patches},
        Matrix{filters.data, depth, true}, Output{y.data, y.dtype, outputs}});
}

// dfilters [out, taps in] = dy^T patches(x)
void Kernels::conv_filter_grad(const View& x, const View& dy, Window window,
                               const Target& dfilters) {
  const Patches patches = patches_of(x.shape, dfilters.shape, dy.shape, window);
  const int64_t outputs = dfilters.shape[0], depth = dfilters.shape.product(1);
  gemm({x.dtype, outputs, depth, dy.shape.product(0, 3), Matrix{dy.data, outputs, true},
        Matrix{.data = x.data, .patches = &patches},
        Output{dfilters.data, dfilters.dtype, depth, dfilters.add ? dfilters.data : nullptr}});
}

// Each of the stride^2 phases of dx is a plain convolution of dy with a part of the mirrored
// filters, so no product is spent on the zeros between strided pixels.
void Kernels::conv_input_grad(const View& dy, const View& filters, Window window,
                              const Target& dx) {
  const int64_t outputs = filters.shape[0], inputs = filters.shape[3], stride = window.stride;
  const int64_t height = dx.shape[1], width = dx.shape[2], element = size_of(dx.dtype);
  const int64_t row_bytes = inputs * element;
  const bool has_gaps = min(filters.shape[1], filters.shape[2]) < stride;
  if (has_gaps && !dx.add) __builtin_memset(dx.data, 0, dx.size() * element);

  for (int64_t top = 0; top < min(stride, height); ++top) {
    for (int64_t left = 0; left < min(stride, width); ++left) {
      const Phase down(top, height, filters.shape[1], window);
      const Phase across(left, width, filters.shape[2], window);
      const int64_t depth = down.taps * across.taps * outputs;
      if (depth == 0) continue;
      const Temporary part(depth * row_bytes);  // [taps down, taps across, out, in]
      parallel_ranges(depth, task_elements / inputs, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t tap = row / outputs;
          const int64_t y = down.last_tap - tap / across.taps * stride;
          const int64_t x = across.last_tap - tap % across.taps * stride;
          const int64_t from = (row % outputs * filters.shape[1] + y) * filters.shape[2] + x;
          __builtin_memcpy(part.as<char>() + row * row_bytes, filters.as<char>() + from * row_bytes,
                           row_bytes);
        }
      });
      const Patches patches{dy.shape[1], dy.shape[2], outputs, down.pixels, across.pixels,
                            down.taps,   across.taps, 1,       down.start,  across.start};
      const Scatter scatter{down.pixels, across.pixels, height * width * inputs,
                            stride * width * inputs};
      char* corner = dx.as<char>() + (top * width + left) * row_bytes;
      gemm({dy.dtype, dx.shape[0] * down.pixels * across.pixels, inputs, depth,
            Matrix{.data = dy.data, .patches = &patches}, Matrix{part.as<void>(), inputs},
            Output{corner, dx.dtype, stride * inputs, dx.add ? corner : nullptr,
                   stride > 1 ? &scatter : nullptr}});
    }
  }
}

}  // namespace ppap::cpu::PPAP_BUILD
