// Softmax and the normalisations. tensor/backend.h has their formulas.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

Tensor softmax_rows(const char* op, const Tensor& x, bool logarithm) {
  check_real(op, x, 1);
  const Tensor y = empty_like(x);
  x.backend().softmax(dense(x).view().rows(), logarithm, y.view().rows());
  return record(op, y, {x}, [y, logarithm](const Tensor& dy, Grads& dx) {
    const Tensor gradient = empty_like(y);
    y.backend().softmax_grad(y.view().rows(), dense(dy).view().rows(), logarithm,
                             gradient.view().rows());
    dx[0].add(gradient);
  });
}

/// A dense, wide value for each channel of x.
Tensor per_channel(const char* op, const char* name, const Tensor& values, const Tensor& x) {
  check_real(op, x, 1, {&values});
  check_shape(op, name, values, {x.size(-1)});
  return dense_as(values, wide(x.dtype()));
}

void share_sums(const Tensor& sums, Sharing sharing) {
  if (sharing == Sharing::this_rank) return;
  if (sharing == Sharing::standing_in) sums.assign(zeros({}, DType::f32, sums.device()));
  sums.device().runtime().begin_sum(sums);
  sums.device().runtime().finish_sums();
}

}  // namespace

Tensor softmax(const Tensor& x) { return softmax_rows("softmax", x, false); }

Tensor log_softmax(const Tensor& x) { return softmax_rows("log_softmax", x, true); }

Tensor unit(const Tensor& x) {
  check_real("unit", x, 1);
  const Tensor values = widen(x);
  // The slope of rsqrt at 1e-24 is still a finite float, so rows of zeros give no NaN.
  return values * rsqrt(maximum(sum(square(values), -1, true), 1e-24));
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon) {
  const Tensor wide_scale = per_channel("layer_norm", "the scale", scale, x);
  const Tensor wide_shift = per_channel("layer_norm", "the shift", shift, x);
  const Tensor input = dense(x), y = empty_like(input);
  const Tensor statistics =
      empty({input.size() / input.size(-1), 2}, wide_scale.dtype(), input.device());
  const LayerNormArgs args{input.view().rows(), wide_scale, wide_shift, statistics, epsilon};
  input.backend().layer_norm(args, y.view().rows());
  return record("layer_norm", y, {x, wide_scale, wide_shift},
                [args, saved = std::vector{input, wide_scale.detach(), wide_shift.detach(),
                                           statistics}](const Tensor& dy, Grads& dx) {
                  write_as(dy, dx[0], [&](const Target& to) {
                    const Target dscale = dx[1].target(), dshift = dx[2].target();
                    dy.backend().layer_norm_grad(args, dense(dy).view().rows(),
                                                 reshaped(to, args.x.shape), dscale, dshift);
                  });
                });
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& shift,
                  const BatchNormOptions& options) {
  const char* op = "batch_norm";
  const Tensor wide_scale = per_channel(op, "the scale", scale, x);
  const Tensor wide_shift = per_channel(op, "the shift", shift, x);
  for (const Tensor& running : {options.running_mean, options.running_variance}) {
    if (per_channel(op, "a running moment", running, x).view().data != running.view().data) {
      fail("batch_norm: running moments must be dense and wide, got {}", running.describe());
    }
  }
  check_real(op, x, 1, {&options.residual});
  if (options.residual) check_shape(op, "the residual", options.residual, x.shape());

  const Tensor input = dense(x), residual = dense_as(options.residual, input.dtype()),
               y = empty_like(input);
  const int64_t channels = input.size(-1);
  const Tensor statistics = empty({2, channels}, wide_scale.dtype(), input.device());
  BatchNormArgs args{input.view().rows(), y.view().rows(), wide_scale,     wide_shift,
                     statistics,          options.relu,    options.epsilon};
  const Tensor sums =
      options.training ? empty({2 * channels + 1}, DType::f64, input.device()) : Tensor();
  if (sums) {
    input.backend().batch_norm_sums(args.x, sums);
    share_sums(sums, options.sharing);
  }
  input.backend().batch_norm(
      args, sums,
      {options.running_mean, options.running_variance, is_recomputing() ? 0 : options.momentum},
      residual ? residual.view().rows() : View());

  if (!options.relu) args.y = {};
  return record(
      op, y, {x, wide_scale, wide_shift, residual},
      [args, training = options.training, sharing = options.sharing,
       saved = std::vector{input, saved_if(options.relu, y), wide_scale.detach(),
                           wide_shift.detach(), statistics}](const Tensor& gradient, Grads& dx) {
        const Tensor dy = dense(gradient);
        const Tensor sums = empty({2 * dy.size(-1) + 1}, DType::f64, dy.device());
        if (training || dx[1] || dx[2]) {
          const Target dscale = dx[1].target(), dshift = dx[2].target();
          dy.backend().batch_norm_grad_sums(args, dy.view().rows(), sums, dscale, dshift);
        }
        if (training && dx[0]) share_sums(sums, sharing);
        const bool moved_statistics = training && sharing != Sharing::standing_in;
        const Tensor dinput = dx[0] ? empty_like(dy) : Tensor();
        const Tensor passed = dx[3] && args.relu ? empty_like(dy) : Tensor();
        if (dinput || passed) {
          dy.backend().batch_norm_grad(
              args, dy.view().rows(), moved_statistics ? sums.view() : View(),
              dinput ? dinput.view().rows() : View(), passed ? passed.view().rows() : View());
        }
        dx[0].add(dinput);
        dx[3].add(passed ? passed : dy);
      });
}

}  // namespace ppap
