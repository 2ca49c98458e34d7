// Sums over ranks through NCCL, on a stream of their own so that kernels run beside them.
#pragma once

#include <string>

#include "cuda/stream.h"

struct ncclComm;

namespace ppap::cuda {

/// Loads the library.
std::string nccl_version();

class Nccl {
 public:
  /// Every rank must make its own at the same point.
  Nccl();

  /// See Runtime. `finish_sums` only orders the streams: the host does not wait.
  void begin_sum(const View& values);
  void finish_sums();
  /// Waits for an event, but fails if the network does or another rank stalls.
  void wait_for(cudaEvent_t event);

 private:
  ncclComm* communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t ready_ = nullptr, summed_ = nullptr;
  bool pending_ = false;
};

}  // namespace ppap::cuda
