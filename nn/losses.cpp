#include "nn/losses.h"

namespace ppap {

Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  require(prediction.shape() == target.shape(), "mse_loss: shapes {} and {} differ",
          prediction.shape(), target.shape());
  return mean(squared_difference(prediction, widen(target)));
}

Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype) {
  if (labels.dtype() != DType::i32) fail("one_hot: needs i32 labels, got {}", labels.describe());
  for (const int32_t label :
       labels.device().is_cpu() ? labels.values<int32_t>() : std::vector<int32_t>()) {
    require(label >= 0 && label < classes, "one_hot: label {} is not one of {} classes", label,
            classes);
  }
  Shape column = labels.shape();
  column.push_back(1);
  return cast(equal(reshape(labels, column), arange(classes, DType::f32, labels.device())), dtype);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  require(logits.rank() >= 1 && logits.shape().without(-1) == labels.shape(),
          "cross_entropy: logits of shape {} do not fit labels of shape {}", logits.shape(),
          labels.shape());
  // Bounded, as a class that is masked with -infinity would give 0 * infinity.
  const Tensor log_probabilities = maximum(log_softmax(widen(logits)), -1e30);
  return sum(log_probabilities * one_hot(labels, logits.size(-1))) * (-1.0 / labels.size());
}

// 0.5 sum(mean^2 + variance - 1 - log_variance)
Tensor gaussian_kl(const Tensor& mean, const Tensor& log_variance) {
  const Tensor logarithm = widen(log_variance);
  return ppap::mean(sum(square(widen(mean)) - 1.0 + (exp(logarithm) - logarithm), -1)) * 0.5;
}

}  // namespace ppap
