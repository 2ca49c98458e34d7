// The basic layers. Their parameters have PyTorch's names and, in files, its layouts.
#pragma once

#include <optional>

#include "nn/params.h"

namespace ppap {

struct LinearOptions {
  bool bias = true;
  /// If set, weights start so and biases at 0. Otherwise both start as Init::fan_in.
  std::optional<Init> init;
};

struct Linear {
  Linear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options = {});
  Tensor operator()(const Tensor& x, const Epilogue& epilogue = {}) const {
    return linear(x, weight, bias, epilogue);
  }
  Tensor weight, bias;
};

/// Rows of a wide table, by i32 ids.
struct Embedding {
  Embedding(const Scope& scope, int64_t count, int64_t width, const Init& init = Init::normal(0.02))
      : weight(scope.parameter("weight", {count, width}, init)) {}
  Tensor operator()(const Tensor& ids) const { return gather(weight, ids); }
  Tensor weight;
};

struct LayerNorm {
  LayerNorm(const Scope& scope, int64_t width)
      : weight(scope.parameter("weight", {width}, Init::constant(1))),
        bias(scope.parameter("bias", {width}, Init::constant(0))) {}
  Tensor operator()(const Tensor& x) const { return layer_norm(x, weight, bias); }
  Tensor weight, bias;
};

/// Over the last axis. Uses and updates batch statistics while training, unless it is frozen.
struct BatchNorm {
  BatchNorm(const Scope& scope, int64_t channels, double initial_weight = 1);
  Tensor operator()(const Tensor& x) const { return run(x, false, {}); }
  /// relu(norm(x) + residual) in one pass.
  Tensor relu(const Tensor& x, const Tensor& residual = {}) const { return run(x, true, residual); }

  Scope scope;
  Tensor weight, bias, running_mean, running_variance;

 private:
  Tensor run(const Tensor& x, bool relu, const Tensor& residual) const;
};

struct ConvOptions {
  int kernel = 1, stride = 1, padding = 0;
  bool bias = false;
  std::optional<Init> init;  // as in LinearOptions
};

/// On images [B, H, W, C].
struct Conv2d {
  Conv2d(const Scope& scope, int64_t inputs, int64_t outputs, const ConvOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  Window window;
  Tensor weight, bias;
};

struct ConvTranspose2d {
  ConvTranspose2d(const Scope& scope, int64_t inputs, int64_t outputs, const ConvOptions& options);
  Tensor operator()(const Tensor& x) const;
  Window window;
  Tensor weight, bias;
};

// Noise is named after its scope, so give each use a scope of its own.

/// While training, zeroes each element with probability `rate`, and scales the rest to make up.
/// The noise is `uniform_noise("dropout")`; an element survives if that exceeds the rate.
Tensor dropout(const Scope& scope, const Tensor& x, double rate);

/// The same choice for whole samples, from `uniform_noise("drop_path")`: a factor [batch] for
/// Epilogue::sample_scale. Absent if nothing is dropped.
Tensor drop_path_scale(const Scope& scope, int64_t batch, double rate);

/// x + drop_path(branch(x)). The branch must treat samples apart, and end with the epilogue that it
/// is given. Where that saves time, it is run on the surviving samples alone.
Tensor residual_branch(const Scope& scope, const Tensor& x, double drop_rate,
                       const std::function<Tensor(const Tensor&, const Epilogue&)>& branch);

/// mean + exp(log_variance / 2) * `normal_noise("noise")`, which gradients pass through.
/// The two broadcast, and the first axis of the result is the batch.
Tensor sample_gaussian(const Scope& scope, const Tensor& mean, const Tensor& log_variance);

}  // namespace ppap
