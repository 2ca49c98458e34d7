// Losses, in the wide type.
#pragma once

#include "autograd/ops.h"

namespace ppap {

/// The mean of (prediction - target)^2.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);

/// [labels' shape..., classes]: 1 at each i32 label, else 0.
Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype = DType::f32);

/// The mean over rows of -log softmax(logits)[label], for logits [..., C] and i32 labels [...].
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

/// KL(N(mean, exp(log_variance)) || N(0, 1)), summed over the last axis and averaged over the rest.
Tensor gaussian_kl(const Tensor& mean, const Tensor& log_variance);

}  // namespace ppap
