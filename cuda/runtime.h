// Memory, transfers and graphs on one GPU. A process uses one GPU, from one thread at a time.
#pragma once

#include <array>
#include <list>
#include <optional>
#include <vector>

#include "cuda/nccl.h"
#include "cuda/stream.h"
#include "cuda/tuning.h"
#include "tensor/allocator.h"

namespace ppap::cuda {

class CudaRuntime final : public Runtime {
 public:
  /// For the current device.
  explicit CudaRuntime(std::string card);

  std::string description() const override { return card_; }
  bool has_fast_bf16() const override { return true; }
  void* allocate(size_t bytes) override;
  void release(void* memory) noexcept override;
  MemoryUse memory_use() const override;
  void upload(const void* host, void* device, size_t bytes) override;
  std::function<void()> download(const void* device, void* host, size_t bytes) override;
  void synchronize() override;
  std::unique_ptr<Graph> capture(Callback<> body) override;
  void begin_sum(const View& values) override;
  void finish_sums() override;
  std::string tuning() const override { return tuner.save(); }
  void restore_tuning(const std::string& saved) override { tuner.restore(saved); }

  cudaStream_t stream() const { return stream_; }
  bool is_capturing() const { return recording_ != nullptr; }

  Tuner tuner;

 private:
  /// A graph and the memory whose addresses it holds, which nothing else may be given.
  struct Recording {
    Recording();
    CachingAllocator pool;
    std::vector<void*> held;  // older memory that was released while it was being recorded
    cudaGraphExec_t graph = nullptr;
    bool dropped = false;
  };
  class Replay;

  /// One stop on an upload's way: host -> pinned -> (copy stream) landing -> (stream) destination.
  struct Stage {
    void *pinned = nullptr, *landing = nullptr;
    cudaEvent_t landed = nullptr, emptied = nullptr;
  };

  static void* take_for_graph(size_t bytes);
  [[noreturn]] void out_of_memory(size_t bytes) const;
  void refuse_during_capture(const char* action) const;
  void free_dropped_graphs();
  Stage& next_stage();
  void wait_for(cudaEvent_t event);

  std::string card_;
  cudaStream_t stream_ = nullptr, copy_stream_ = nullptr;
  mutable std::recursive_mutex mutex_;  // any thread may drop a tensor
  CachingAllocator cache_, pinned_;
  std::map<void*, size_t> uncached_;
  std::list<Recording> recordings_;
  Recording* recording_ = nullptr;
  size_t peak_ = 0;
  std::array<Stage, 32> stages_;
  size_t stages_used_ = 0;
  cudaEvent_t caught_up_ = nullptr;
  std::optional<Nccl> nccl_;  // from the first sum on
};

/// That of the open GPU.
CudaRuntime& runtime();

}  // namespace ppap::cuda
