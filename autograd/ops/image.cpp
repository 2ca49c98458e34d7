// Convolution, pooling and resizing of images [B, H, W, C].
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

void check_image(const char* op, const Tensor& x) {
  check_real(op, x);
  require(x.rank() == 4, "{}: needs images [B, H, W, C], got {}", op, x.shape());
}

void check_conv(const char* op, const Tensor& x, const Tensor& filters, int channel_axis,
                Window window) {
  check_image(op, x);
  check_real(op, filters, 0, {&x});
  require(filters.rank() == 4 && filters.size(channel_axis) == x.size(3),
          "{}: images of shape {} do not fit filters of shape {}", op, x.shape(), filters.shape());
  require(window.stride >= 1 && window.padding >= 0,
          "{}: needs a stride of 1 or more and padding of 0 or more, got {} and {}", op,
          window.stride, window.padding);
}

/// Of `passes` products between filters and each pixel of the side that the stride shrinks.
void count_flops(const Shape& strided, const Shape& filters, int passes = 1) {
  Profiler::count_flops(2.0 * passes * strided.product(0, 3) * filters.product());
}

Filters filters_of(const Tensor& weight, bool transposed) {
  Storage& storage = weight.storage();
  return {weight, storage.is_constant ? &storage.prepared[transposed] : nullptr};
}

Tensor pool(const char* op, const Tensor& input, Pooling kind, int size) {
  check_image(op, input);
  const Shape& shape = input.shape();
  require(size >= 1 && shape[1] % size == 0 && shape[2] % size == 0,
          "{}: size {} does not divide the sides of {}", op, size, shape);
  if (size == 1) return input;
  const Tensor x = dense(input);
  const Tensor y =
      empty({shape[0], shape[1] / size, shape[2] / size, shape[3]}, x.dtype(), x.device());
  x.backend().pool(x, kind, size, y);
  return record(
      op, y, {input},
      [kind, size, x = saved_if(kind == Pooling::maximum, x)](const Tensor& dy, Grads& dx) {
        write_as(dy, dx[0],
                 [&](const Target& to) { dy.backend().pool_grad(x, dense(dy), kind, size, to); });
      });
}

/// [to, from]: each output's weights on the inputs, a tent around its centre.
Tensor bilinear_weights(int64_t from, int64_t to, DType dtype, Device device) {
  const double step = static_cast<double>(from) / to;
  const Tensor centres = clamp((arange(to, dtype, device) + 0.5) * step - 0.5, 0, from - 1);
  return relu(1.0 - abs(reshape(centres, {to, 1}) - arange(from, dtype, device)));
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& filters, Window window) {
  check_conv("conv2d", x, filters, 3, window);
  Shape shape = x.shape().with(3, filters.size(0));
  for (const int axis : {1, 2}) {
    const int64_t room = shape[axis] + 2 * window.padding - filters.size(axis);
    require(room >= 0, "conv2d: filters of shape {} are larger than images of shape {}",
            filters.shape(), x.shape());
    shape[axis] = room / window.stride + 1;
  }
  const Tensor input = dense_as(x, filters.dtype()), w = contiguous(filters);
  const Tensor y = empty(shape, w.dtype(), input.device());
  count_flops(shape, w.shape());
  y.backend().conv(input, filters_of(w, false), window, y);
  return record("conv2d", y, {input, w},
                [window, filters = w.shape(), input = saved_if(needs_grad(w), input),
                 w = saved_if(needs_grad(input), w)](const Tensor& gradient, Grads& dx) {
                  const Tensor dy = dense(gradient);
                  count_flops(dy.shape(), filters, bool(input) + bool(w));
                  if (w)
                    write_as(dy, dx[0], [&](const Target& to) {
                      dy.backend().conv_input_grad(dy, filters_of(w, true), window, to);
                    });
                  if (input) dy.backend().conv_filter_grad(input, dy, window, dx[1].target());
                });
}

// The input gradient of a convolution, run forward; so its own gradients swap x and dy.
Tensor conv_transpose2d(const Tensor& x, const Tensor& filters, Window window) {
  check_conv("conv_transpose2d", x, filters, 0, window);
  Shape shape = x.shape().with(3, filters.size(3));
  for (const int axis : {1, 2}) {
    shape[axis] = (shape[axis] - 1) * window.stride - 2 * window.padding + filters.size(axis);
    require(shape[axis] >= 1, "conv_transpose2d: padding {} leaves nothing of images of shape {}",
            window.padding, x.shape());
  }
  const Tensor input = dense_as(x, filters.dtype()), w = contiguous(filters);
  const Tensor y = empty(shape, w.dtype(), input.device());
  count_flops(input.shape(), w.shape());
  y.backend().conv_input_grad(input, filters_of(w, true), window, y.view());
  return record("conv_transpose2d", y, {input, w},
                [window, filters = w.shape(), input = saved_if(needs_grad(w), input),
                 w = saved_if(needs_grad(input), w)](const Tensor& gradient, Grads& dx) {
                  const Tensor dy = dense(gradient);
                  if (input) count_flops(input.shape(), filters);
                  if (w) dx[0].add(conv2d(dy, w, window));
                  if (input) dy.backend().conv_filter_grad(dy, input, window, dx[1].target());
                });
}

Tensor average_pool(const Tensor& x, int size) {
  return pool("average_pool", x, Pooling::average, size);
}

Tensor max_pool(const Tensor& x, int size) { return pool("max_pool", x, Pooling::maximum, size); }

// Separable: one product resizes the rows, and another the columns.
Tensor interpolate(const Tensor& x, int64_t height, int64_t width) {
  check_image("interpolate", x);
  require(height >= 1 && width >= 1, "interpolate: cannot resize to {} x {}", height, width);
  const auto resize = [&](const Tensor& lines, int64_t to) {
    const Tensor weights = bilinear_weights(lines.size(1), to, lines.dtype(), x.device());
    return matmul(expand(weights, {lines.size(0), to, lines.size(1)}), lines);
  };
  const int64_t batch = x.size(0), channels = x.size(3);
  const Tensor tall = resize(reshape(widen(x), {batch, x.size(1), -1}), height);
  const Tensor both = resize(reshape(tall, {-1, x.size(2), channels}), width);
  return cast(reshape(both, {batch, height, width, channels}), x.dtype());
}

}  // namespace ppap
