// Convolution and its two gradients, as products with a matrix of patches.
#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

/// A copy of images [B, H, W, C] inside a border of zeros, so that windows need no test for edges.
class Bordered {
 public:
  Bordered(const View& x, int64_t border)
      : border_(border),
        channels_(x.shape[3]),
        element_(size_of(x.dtype)),
        lines_(x.shape[1] + 2 * border),
        line_((x.shape[2] + 2 * border) * channels_),
        memory_(x.shape[0] * lines_ * line_ * element_ + vector_bytes) {
    const int64_t edge = border * channels_ * element_, inner = x.shape[2] * channels_ * element_;
    parallel_ranges(
        x.shape[0] * lines_, 2 * task_elements / line_, [&](int64_t begin, int64_t end) {
          for (int64_t line = begin; line < end; ++line) {
            char* to = memory_.as<char>() + line * line_ * element_;
            const int64_t y = line % lines_ - border;
            const bool inside = y >= 0 && y < x.shape[1];
            __builtin_memset(to, 0, inside ? edge : edge + inner);
            if (inside) {
              __builtin_memcpy(to + edge, x.as<char>() + (line / lines_ * x.shape[1] + y) * inner,
                               inner);
            }
            __builtin_memset(to + edge + inner, 0, edge);
          }
        });
  }

  /// Windows `width` pixels wide at `down` x `across` positions, `step` pixels apart.
  Patches patches(int64_t down, int64_t across, int64_t step, int64_t width) const {
    return {down, across, step * line_, step * channels_, lines_ * line_, line_, width * channels_};
  }
  /// Their matrix, if the first starts at pixel (top, left) of the original.
  Matrix matrix(const Patches& patches, int64_t top, int64_t left) const {
    const int64_t corner = (top + border_) * line_ + (left + border_) * channels_;
    return {.data = memory_.as<char>() + corner * element_, .patches = &patches};
  }

 private:
  int64_t border_, channels_, element_, lines_, line_;
  Temporary memory_;
};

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
void Kernels::conv(const View& x, const Filters& filters, Window window, const View& y) {
  const Bordered images(x, window.padding);
  const Patches patches = images.patches(y.shape[1], y.shape[2], window.stride, filters.shape[2]);
  const int64_t outputs = filters.shape[0], depth = filters.shape.product(1);
  gemm({x.dtype, y.shape.product(0, 3), outputs, depth,
        images.matrix(patches, -window.padding, -window.padding), Matrix{filters.data, depth, true},
        Output{y.data, y.dtype, outputs}, filters.prepared});
}

// dfilters [out, taps in] = dy^T patches(x)
void Kernels::conv_filter_grad(const View& x, const View& dy, Window window,
                               const Target& dfilters) {
  const Bordered images(x, window.padding);
  const Patches patches =
      images.patches(dy.shape[1], dy.shape[2], window.stride, dfilters.shape[2]);
  const int64_t outputs = dfilters.shape[0], depth = dfilters.shape.product(1);
  gemm({x.dtype, outputs, depth, dy.shape.product(0, 3), Matrix{dy.data, outputs, true},
        images.matrix(patches, -window.padding, -window.padding),
        Output{dfilters.data, dfilters.dtype, depth, dfilters.add ? dfilters.data : nullptr}});
}

// Each of the stride^2 phases of dx is a plain convolution of dy with a part of the mirrored
// filters, so no product is spent on the zeros between strided pixels.
void Kernels::conv_input_grad(const View& dy, const Filters& filters, Window window,
                              const Target& dx) {
  const int64_t outputs = filters.shape[0], inputs = filters.shape[3], stride = window.stride;
  const int64_t height = dx.shape[1], width = dx.shape[2], element = size_of(dx.dtype);
  const int64_t row_bytes = inputs * element, filter_line = filters.shape[2] * inputs;
  const bool has_gaps = min(filters.shape[1], filters.shape[2]) < stride;
  if (has_gaps && !dx.add) __builtin_memset(dx.data, 0, dx.size() * element);
  int64_t border = 0;
  for (const int axis : {1, 2}) {
    for (int64_t i = 0; i < min(stride, dx.shape[axis]); ++i) {
      const Phase phase(i, dx.shape[axis], filters.shape[axis], window);
      const int64_t end = phase.start + phase.pixels + phase.taps - 1;
      border = max(border, max(-phase.start, end - dy.shape[axis]));
    }
  }
  const Bordered images(dy, border);

  for (int64_t top = 0; top < min(stride, height); ++top) {
    for (int64_t left = 0; left < min(stride, width); ++left) {
      const Phase down(top, height, filters.shape[1], window);
      const Phase across(left, width, filters.shape[2], window);
      const int64_t depth = down.taps * across.taps * outputs;
      if (depth == 0) continue;
      // The matrix [taps down, taps across, out] x [in], read backwards from the last tap.
      const Patches taps{.down = across.taps,
                         .across = outputs,
                         .step_down = -stride * inputs,
                         .step_across = filters.shape.product(1),
                         .image = -stride * filter_line,
                         .run = inputs,
                         .has_slack = false};
      const char* last_tap =
          filters.as<char>() + (down.last_tap * filters.shape[2] + across.last_tap) * row_bytes;
      const Patches patches = images.patches(down.pixels, across.pixels, 1, across.taps);
      const Scatter scatter{down.pixels, across.pixels, height * width * inputs,
                            stride * width * inputs};
      char* corner = dx.as<char>() + (top * width + left) * row_bytes;
      gemm({dy.dtype, dx.shape[0] * down.pixels * across.pixels, inputs, depth,
            images.matrix(patches, down.start, across.start),
            Matrix{.data = last_tap, .stride = stride, .patches = &taps},
            Output{corner, dx.dtype, stride * inputs, dx.add ? corner : nullptr,
                   stride > 1 ? &scatter : nullptr},
            filters.prepared});
    }
  }
}

}  // namespace ppap::cpu::PPAP_BUILD
