// Sums the gradients of all ranks, a bucket at a time, while the backward pass goes on.
#pragma once

#include "nn/optimizer.h"

namespace ppap {

class GradientSharing {
 public:
  explicit GradientSharing(const Optimizer& optimizer, int64_t bucket_size = 4 << 20);
  GradientSharing(const GradientSharing&) = delete;
  ~GradientSharing();

  /// Runs the step's last backward pass. Later kernels see the sums over all ranks.
  void backward_and_sum(const Tensor& loss);

 private:
  /// Neighbours in the flat gradient buffer.
  struct Bucket {
    View gradients;
    // A weight that is used in several recomputed blocks reports once for each, so the number of
    // reports that completes a bucket is learned in the first step, which overlaps nothing.
    int expected = -1, reports = 0;
  };

  Runtime& runtime_;
  std::vector<Tensor> leaves_;
  std::vector<Bucket> buckets_;
  bool listening_ = false;
};

}  // namespace ppap
