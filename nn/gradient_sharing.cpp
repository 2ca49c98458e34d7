#include "nn/gradient_sharing.h"

namespace ppap {

GradientSharing::GradientSharing(const Optimizer& optimizer, int64_t bucket_size)
    : runtime_(optimizer.trained()[0].gradient.device().runtime()) {
  for (const auto& [parameter, gradient] : optimizer.trained()) {
    if (buckets_.empty() || buckets_.back().gradients.size() >= bucket_size) {
      buckets_.push_back({gradient.view().reshaped({-1})});
    }
    View& all = buckets_.back().gradients;
    all.shape[0] =
        (gradient.view().as<char>() - all.as<char>()) / size_of(all.dtype) + gradient.size();
    leaves_.push_back(parameter.value);
    on_grad_ready(parameter.value, [this, index = buckets_.size() - 1] {
      if (!listening_) return;
      Bucket& bucket = buckets_[index];
      require(bucket.reports != bucket.expected || bucket.expected == 0,
              "with several ranks, a model must use the same weights in every step");
      if (++bucket.reports == bucket.expected) runtime_.begin_sum(bucket.gradients);
    });
  }
}

GradientSharing::~GradientSharing() {
  for (const Tensor& leaf : leaves_) on_grad_ready(leaf, {});
}

void GradientSharing::backward_and_sum(const Tensor& loss) {
  listening_ = true;
  backward(loss);
  listening_ = false;
  for (Bucket& bucket : buckets_) {
    if (bucket.reports != bucket.expected || bucket.expected == 0)
      runtime_.begin_sum(bucket.gradients);
    if (bucket.expected < 0) bucket.expected = bucket.reports;
    bucket.reports = 0;
  }
  runtime_.finish_sums();
}

}  // namespace ppap
