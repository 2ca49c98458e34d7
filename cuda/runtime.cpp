#include "cuda/runtime.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <utility>

#include "cuda/gpu.h"
#include "tensor/error.h"

namespace ppap::cuda {
namespace {

constexpr size_t mebibyte = 1 << 20;
constexpr size_t stage_bytes = 2 * mebibyte, smallest_segment = 16 * mebibyte;

void* take(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // clears it, or the next library call would report it as its own
    return nullptr;
  }
  check(status, "allocating memory");
  return memory;
}

// Called from destructors. A fault in a kernel stays, so the next checked call reports it.
void give_back(void* memory, size_t /*bytes*/) {
  cudaStreamSynchronize(stream());
  cudaFree(memory);
}

void* take_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "pinning host memory");
  return memory;
}

}  // namespace

cudaStream_t stream() { return runtime().stream(); }

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  fail("the GPU failed while {}: {}. `ppap doctor` tests each kernel", doing,
       cudaGetErrorString(status));
}

void require_computable(DType type) {
  require(type == DType::f32 || type == DType::bf16, "a GPU computes in f32 or bf16, not in {}",
          name_of(type));
}

Marker::Marker(const char* name) { nvtxRangePushA(name); }
Marker::~Marker() { nvtxRangePop(); }

Scratch::Scratch(DType type, const Shape& sizes)
    : View(dense(runtime().allocate(sizes.product() * size_of(type)), type, sizes)) {}

Scratch::~Scratch() { runtime().release(data); }

CudaRuntime::CudaRuntime(std::string card)
    : tuner(card),
      card_(std::move(card)),
      cache_(take, give_back, smallest_segment),
      pinned_(take_pinned, [](void*, size_t) {}, smallest_segment) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "starting");
  check(cudaStreamCreateWithFlags(&copy_stream_, cudaStreamNonBlocking), "starting");
  check(cudaEventCreateWithFlags(&caught_up_, cudaEventDisableTiming), "starting");
}

// Memory. Tensors are touched only in the order of `stream_`, so a released block can be handed out
// at once: whatever is queued for its new owner runs after whatever is queued for the old one.

void* CudaRuntime::allocate(size_t bytes) {
  const std::lock_guard lock(mutex_);
  bytes = std::max<size_t>(bytes, 1);
  void* memory = nullptr;
  if (recording_) {
    memory = recording_->pool.allocate(bytes);
  } else {
    free_dropped_graphs();
    memory = switches().cache ? cache_.allocate(bytes) : take(bytes);
    if (memory && !switches().cache) uncached_[memory] = bytes;
  }
  if (!memory) out_of_memory(bytes);
  peak_ = memory_use().peak;
  return memory;
}

void CudaRuntime::release(void* memory) noexcept {
  const std::lock_guard lock(mutex_);
  if (recording_) {
    if (!recording_->pool.release(memory)) recording_->held.push_back(memory);
    return;
  }
  if (cache_.release(memory)) return;
  for (Recording& recording : recordings_) {
    if (recording.pool.release(memory)) return;
  }
  if (uncached_.erase(memory)) give_back(memory, 0);
}

MemoryUse CudaRuntime::memory_use() const {
  const std::lock_guard lock(mutex_);
  size_t bytes = cache_.use().in_use;
  for (const Recording& recording : recordings_) bytes += recording.pool.use().peak;
  for (const auto& [memory, size] : uncached_) bytes += size;
  return {bytes, std::max(peak_, bytes)};
}

void CudaRuntime::out_of_memory(size_t bytes) const {
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  fail(
      "the GPU is out of memory: {} MiB more were needed, with {} MiB in use by this program and "
      "{} of {} MiB free. Lower --batch, keep the batch with --set micro_batch=N, use "
      "--precision bf16, or stop other programs on this GPU",
      pieces(bytes, mebibyte), memory_use().in_use / mebibyte, free / mebibyte, total / mebibyte);
}

// Transfers

void CudaRuntime::refuse_during_capture(const char* action) const {
  require(!recording_,
          "a captured step cannot {}: pass what changes as an input, and return what is to be read",
          action);
}

CudaRuntime::Stage& CudaRuntime::next_stage() {
  Stage& stage = stages_[stages_used_++ % stages_.size()];
  if (stage.emptied) {
    wait_for(stage.emptied);
    return stage;
  }
  if (!stage.landing) stage.landing = take(stage_bytes);
  if (!stage.landing) out_of_memory(stage_bytes);
  stage.pinned = take_pinned(stage_bytes);
  check(cudaEventCreateWithFlags(&stage.landed, cudaEventDisableTiming), "uploading");
  check(cudaEventCreateWithFlags(&stage.emptied, cudaEventDisableTiming), "uploading");
  return stage;
}

// Earlier kernels may still be using `device`, so the slow copy over the bus goes to a landing
// place, beside them. Only the quick one from there waits for its turn.
void CudaRuntime::upload(const void* host, void* device, size_t bytes) {
  refuse_during_capture("upload values");
  for (size_t done = 0; done < bytes; done += stage_bytes) {
    const size_t size = std::min(stage_bytes, bytes - done);
    const Stage& stage = next_stage();
    memcpy(stage.pinned, static_cast<const char*>(host) + done, size);
    check(cudaMemcpyAsync(stage.landing, stage.pinned, size, cudaMemcpyHostToDevice, copy_stream_),
          "uploading");
    check(cudaEventRecord(stage.landed, copy_stream_), "uploading");
    check(cudaStreamWaitEvent(stream_, stage.landed, 0), "uploading");
    check(cudaMemcpyAsync(static_cast<char*>(device) + done, stage.landing, size,
                          cudaMemcpyDeviceToDevice, stream_),
          "uploading");
    check(cudaEventRecord(stage.emptied, stream_), "uploading");
  }
}

// The pinned memory may be dropped unread: a later copy into it comes later in the same stream.
std::function<void()> CudaRuntime::download(const void* device, void* host, size_t bytes) {
  refuse_during_capture("read values back");
  const std::shared_ptr<void> pinned(pinned_.allocate(bytes),
                                     [this](void* memory) { pinned_.release(memory); });
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "reading values");
  const std::shared_ptr<CUevent_st> arrived(event, cudaEventDestroy);
  check(cudaMemcpyAsync(pinned.get(), device, bytes, cudaMemcpyDeviceToHost, stream_),
        "reading values");
  check(cudaEventRecord(event, stream_), "reading values");
  return [=, this] {
    wait_for(arrived.get());
    memcpy(host, pinned.get(), bytes);
  };
}

void CudaRuntime::synchronize() {
  refuse_during_capture("wait for the GPU");
  check(cudaEventRecord(caught_up_, stream_), "running kernels");
  wait_for(caught_up_);
}

void CudaRuntime::wait_for(cudaEvent_t event) {
  nccl_ ? nccl_->wait_for(event) : check(cudaEventSynchronize(event), "running kernels");
}

// Ranks

void CudaRuntime::begin_sum(const View& values) {
  if (!nccl_) nccl_.emplace();
  nccl_->begin_sum(values);
}

void CudaRuntime::finish_sums() {
  if (!nccl_) return;
  nccl_->finish_sums();
  // Behind a stalled rank, an eager step would fill the launch queue, and then block for good.
  if (!recording_) synchronize();
}

// Graphs

class CudaRuntime::Replay final : public Graph {
 public:
  explicit Replay(Recording& recording) : recording_(recording) {}
  ~Replay() override {
    const std::lock_guard lock(runtime().mutex_);
    recording_.dropped = true;
  }
  void replay() override {
    runtime().refuse_during_capture("replay another");
    check(cudaGraphLaunch(recording_.graph, cuda::stream()), "replaying a step");
  }

 private:
  Recording& recording_;
};

CudaRuntime::Recording::Recording() : pool(take_for_graph, give_back, smallest_segment) {}

// It throws rather than return null, or the pool would give back free segments to make room, and
// kernels that are already recorded use those.
void* CudaRuntime::take_for_graph(size_t bytes) {
  struct RelaxedCapture {  // cudaMalloc is otherwise refused while this thread captures
    RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode); }
    ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode); }
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  } relaxed;
  void* memory = take(bytes);
  if (!memory) runtime().out_of_memory(bytes);
  return memory;
}

// A pool outlives its graph for as long as a tensor from it does.
void CudaRuntime::free_dropped_graphs() {
  for (Recording& recording : recordings_) {
    if (!recording.dropped) continue;
    if (recording.graph) cudaGraphExecDestroy(std::exchange(recording.graph, nullptr));
    for (void* memory : std::exchange(recording.held, {})) release(memory);
    recording.pool.trim();
  }
  recordings_.remove_if([](const Recording& r) { return r.dropped && r.pool.use().in_use == 0; });
}

std::unique_ptr<Graph> CudaRuntime::capture(Callback<> body) {
  if (!switches().graphs) return nullptr;
  refuse_during_capture("capture another");
  synchronize();
  std::unique_lock lock(mutex_);
  free_dropped_graphs();
  cache_.trim();  // the eager run's memory is about to be needed by the graph's pool
  Recording& recording = recordings_.emplace_back();
  auto replay = std::make_unique<Replay>(recording);
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "capturing a step");
  recording_ = &recording;
  lock.unlock();

  std::exception_ptr thrown;
  try {
    body();
  } catch (...) {
    thrown = std::current_exception();
  }

  lock.lock();
  recording_ = nullptr;
  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream_, &graph);
  if (status == cudaSuccess && !thrown) status = cudaGraphInstantiate(&recording.graph, graph, 0);
  if (graph) cudaGraphDestroy(graph);
  if (status != cudaSuccess) cudaGetLastError();
  if (thrown) std::rethrow_exception(thrown);
  check(status, "capturing a step (PPAP_CUDA_OFF=graphs runs without)");
  return replay;
}

}  // namespace ppap::cuda
