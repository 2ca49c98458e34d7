#include "nn/layers.h"

#include "tensor/capture.h"

namespace ppap {
namespace {

template <class Options>
Init weight_init(const Options& options, int64_t inputs) {
  return options.init.value_or(Init::fan_in(inputs));
}

template <class Options>
Tensor make_bias(const Scope& scope, const Options& options, int64_t inputs, int64_t outputs) {
  if (!options.bias) return {};
  return scope.parameter("bias", {outputs},
                         options.init ? Init::constant(0) : Init::fan_in(inputs));
}

Tensor with_bias(const Tensor& y, const Tensor& bias) {
  return bias ? y + cast(bias, y.dtype()) : y;
}

/// 0 with probability `rate`, else 1 / (1 - rate).
Tensor survivors(const Scope& scope, const char* name, const Shape& shape, double rate) {
  require(rate >= 0 && rate < 1, "{}: the rate must be in [0, 1), got {}", name, rate);
  return less(rate, scope.uniform_noise(name, shape)) * (1 / (1 - rate));
}

}  // namespace

Linear::Linear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : weight(scope.weight("weight", {outputs, inputs}, weight_init(options, inputs))),
      bias(make_bias(scope, options, inputs, outputs)) {}

BatchNorm::BatchNorm(const Scope& scope, int64_t channels, double initial_weight)
    : scope(scope),
      weight(scope.parameter("weight", {channels}, Init::constant(initial_weight))),
      bias(scope.parameter("bias", {channels}, Init::constant(0))),
      running_mean(scope.buffer("running_mean", {channels}, Init::constant(0))),
      running_variance(scope.buffer("running_var", {channels}, Init::constant(1))) {}

Tensor BatchNorm::run(const Tensor& x, bool relu, const Tensor& residual) const {
  const bool training = scope.training() && weight.requires_grad();
  BatchNormOptions options{running_mean, running_variance, training, relu, residual};
  options.sharing = scope.params().sharing;
  return batch_norm(x, weight, bias, options);
}

Conv2d::Conv2d(const Scope& scope, int64_t inputs, int64_t outputs, const ConvOptions& options)
    : window{options.stride, options.padding} {
  const int64_t side = options.kernel, fan_in = side * side * inputs;
  weight = scope.filter("weight", {outputs, side, side, inputs}, weight_init(options, fan_in));
  bias = make_bias(scope, options, fan_in, outputs);
}

Tensor Conv2d::operator()(const Tensor& x) const {
  const bool is_pointwise = weight.size(1) == 1 && window.stride == 1 && window.padding == 0;
  if (is_pointwise && x.rank() == 4) return linear(x, reshape(weight, {weight.size(0), -1}), bias);
  return with_bias(conv2d(x, weight, window), bias);
}

ConvTranspose2d::ConvTranspose2d(const Scope& scope, int64_t inputs, int64_t outputs,
                                 const ConvOptions& options)
    : window{options.stride, options.padding} {
  const int64_t side = options.kernel, fan_in = side * side * outputs;  // as PyTorch counts it
  weight = scope.filter("weight", {inputs, side, side, outputs}, weight_init(options, fan_in));
  bias = make_bias(scope, options, fan_in, outputs);
}

Tensor ConvTranspose2d::operator()(const Tensor& x) const {
  return with_bias(conv_transpose2d(x, weight, window), bias);
}

Tensor dropout(const Scope& scope, const Tensor& x, double rate) {
  if (!scope.training() || rate == 0) return x;
  return cast(x * survivors(scope, "dropout", x.shape(), rate), x.dtype());
}

Tensor drop_path_scale(const Scope& scope, int64_t batch, double rate) {
  return scope.training() && rate != 0 ? survivors(scope, "drop_path", {batch}, rate) : Tensor();
}

Tensor residual_branch(const Scope& scope, const Tensor& x, double drop_rate,
                       const std::function<Tensor(const Tensor&, const Epilogue&)>& branch) {
  const int64_t batch = x.size(0);
  // Below these, a GPU loses more by launching kernels one by one than it saves.
  const bool worth_a_graph = drop_rate >= 0.1 && x.size() >= 1 << 22;
  if (scope.training() && drop_rate > 0 && drop_rate < 1 && batch > 1 && may_vary(worth_a_graph)) {
    const Tensor survives = less(drop_rate, scope.host_uniform_noise("drop_path", {batch}));
    std::vector<int32_t> samples;
    for (int sample = 0; const float yes : survives.values()) {
      if (yes > 0) samples.push_back(sample);
      ++sample;
    }
    // The branch always runs, since ranks need every weight to get a gradient in every step.
    if (samples.empty()) samples = {-1};
    if (std::ssize(samples) < batch) {
      const Subset subset(samples, batch, x.device());
      return add_to(x, subset, branch(take(x, subset), {}), 1 / (1 - drop_rate));
    }
  }
  return branch(x, {.sample_scale = drop_path_scale(scope, batch, drop_rate), .residual = x});
}

Tensor sample_gaussian(const Scope& scope, const Tensor& mean, const Tensor& log_variance) {
  const Shape shape = broadcast(mean.shape(), log_variance.shape(), "sample_gaussian");
  return mean + exp(widen(log_variance) * 0.5) * scope.normal_noise("noise", shape);
}

}  // namespace ppap
