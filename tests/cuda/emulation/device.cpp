// A strict stand-in for the CUDA runtime. Work is put off for as long as the rules allow, new
// memory is NaN, and whatever CUDA refuses during capture is refused.
#include "tests/cuda/emulation/device.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tensor/error.h"

using Work = std::function<void()>;

struct CUgraph_st {
  std::vector<Work> nodes;
  bool has_branches = false;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::deque<Work> queue;
  size_t queued = 0, started = 0;
  CUgraph_st* capture = nullptr;
  bool is_branch = false;    // it was drawn into another stream's capture, and has not rejoined
  std::vector<Work> branch;  // goes into the graph when it rejoins
};

struct CUevent_st {
  bool timed = false, captured = false;
  cudaStream_t stream = nullptr;
  size_t position = 0;
};

namespace ppap::emulation {
namespace {

// AddressSanitizer guards the exact end of an allocation, and sees reads too.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t guard_bytes = 0;
#else
constexpr size_t guard_bytes = 256;
#endif
constexpr int cards = 2;         // one for each rank
constexpr char poison = '\xff';  // NaN in every real type

struct State {
  std::map<const char*, size_t> device, pinned;
  size_t used = 0;
  std::deque<CUstream_st> streams;
  std::map<const void*, size_t> shared_limits;
  std::string fault;
  bool capturing = false;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
};
State& state() {
  static auto* kept = new State;  // static tensors are freed after main
  return *kept;
}

bool holds(const std::map<const char*, size_t>& allocations, const void* first, size_t bytes) {
  const char* begin = static_cast<const char*>(first);
  auto found = allocations.upper_bound(begin);
  if (found == allocations.begin()) return false;
  --found;
  return begin + bytes <= found->first + found->second;
}

/// Like a real fault, it stays until it has been reported.
cudaError_t refuse(const std::string& reason) {
  if (state().fault.empty()) state().fault = reason;
  return cudaErrorLaunchFailure;
}
cudaError_t status() { return state().fault.empty() ? cudaSuccess : cudaErrorLaunchFailure; }
bool capture_forbids_unsafe_calls() {
  return state().capturing && state().mode != cudaStreamCaptureModeRelaxed;
}

void run_until(cudaStream_t stream, size_t position) {
  while (stream && stream->started < position) {
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    ++stream->started;
    try {
      work();
    } catch (const Error& error) {
      refuse(error.what());
    }
  }
}

/// Other streams run as late as they may, or in the reversed order as early.
cudaError_t wait_for(cudaStream_t stream, size_t position) {
  if (controls.drop_host_syncs) return status();
  for (CUstream_st& other : state().streams) {
    if (controls.reversed && &other != stream) run_until(&other, other.queued);
  }
  run_until(stream, position);
  return status();
}

}  // namespace

void enqueue(cudaStream_t stream, Work work) {
  require(stream != nullptr, "work was put on the default stream");
  if (controls.only_counts) return;
  if (stream->is_branch && !controls.reversed) return stream->branch.push_back(std::move(work));
  if (stream->capture) return stream->capture->nodes.push_back(std::move(work));
  stream->queue.push_back(std::move(work));
  ++stream->queued;
}

bool is_capturing() { return state().capturing; }

void require_device_range(const void* first, size_t bytes, const char* what) {
  require(holds(state().device, first, bytes), "{} is not within device memory", what);
}

void count_kernel(const void* arguments, size_t bytes) {
  ++counts.kernels;
  std::vector<const char*> words(bytes / sizeof(char*));
  memcpy(words.data(), arguments, words.size() * sizeof(char*));
  for (const char* word : std::set(words.begin(), words.end())) {
    if (state().device.contains(word)) counts.kernel_bytes += state().device[word];
  }
}

size_t shared_limit(const void* kernel) {
  return std::max<size_t>(48 << 10, state().shared_limits[kernel]);
}

}  // namespace ppap::emulation

using namespace ppap::emulation;

// The parameters have the names that NVIDIA's header gives them.

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return *driverVersion = CUDART_VERSION, cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) { return *count = cards, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return device < cards ? cudaSuccess : refuse("no such GPU");
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {.name = "Emulated GPU", .totalGlobalMem = controls.memory, .major = 9};
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return status(); }
const char* cudaGetErrorString(cudaError_t error) {
  static std::string text;
  text = state().fault.empty() ? fmt::format("error {}", static_cast<int>(error))
                               : std::exchange(state().fault, "");
  return text.c_str();
}
cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || value > 99 << 10) {
    return refuse("some Ampere cards have only 99 KiB of shared memory");
  }
  return state().shared_limits[func] = value, cudaSuccess;
}

// Memory

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  if (capture_forbids_unsafe_calls()) return refuse("cudaMalloc during capture");
  if (state().used + size > controls.memory || posix_memalign(devPtr, 256, size + guard_bytes)) {
    return cudaErrorMemoryAllocation;
  }
  const size_t untouched = controls.only_counts ? size : 0;
  memset(static_cast<char*>(*devPtr) + untouched, poison, size - untouched + guard_bytes);
  state().device[static_cast<char*>(*devPtr)] = size;
  state().used += size;
  ++counts.allocations;
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  if (state().capturing) return refuse("cudaFree during capture");
  const auto found = state().device.find(static_cast<char*>(devPtr));
  if (found == state().device.end()) return refuse("cudaFree of an unknown address");
  for (CUstream_st& stream : state().streams) run_until(&stream, stream.queued);
  const auto [memory, size] = *found;
  if (std::count(memory + size, memory + size + guard_bytes, poison) != guard_bytes) {
    refuse("a kernel wrote past the end of an allocation");
  }
  state().used -= size;
  state().device.erase(found);
  free(devPtr);
  return status();
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = controls.memory;
  *free = controls.memory - std::min(controls.memory, state().used);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  if (capture_forbids_unsafe_calls()) return refuse("cudaHostAlloc during capture");
  *pHost = malloc(size);
  state().pinned[static_cast<char*>(*pHost)] = size;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto& sources = kind == cudaMemcpyHostToDevice ? state().pinned : state().device;
  if (!holds(sources, src, count)) return refuse("a copy's source is not pinned or device memory");
  if (holds(state().device, dst, count) == (kind == cudaMemcpyDeviceToHost)) {
    return refuse("a copy's destination is not where its kind says");
  }
  enqueue(stream, [=] { memcpy(dst, src, count); });
  return status();
}

// Streams and events

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  return *pStream = &state().streams.emplace_back(), cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream->capture ? refuse("a wait during capture") : wait_for(stream, stream->queued);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return *event = new CUevent_st{.timed = !(flags & cudaEventDisableTiming)}, cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->captured = stream->capture != nullptr;
  event->stream = stream;
  event->position = stream->queued;
  return status();
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (capture_forbids_unsafe_calls() || event->captured) return refuse("a wait during capture");
  return wait_for(event->stream, event->position);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return controls.stalled ? cudaErrorNotReady : cudaEventSynchronize(event);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  CUstream_st* source = event->stream;
  if (event->captured ? !source->capture : stream->capture != nullptr) {
    return refuse("a wait across the edge of a capture");
  }
  if (event->captured && source->is_branch) {
    std::vector<Work>& nodes = source->capture->nodes;
    for (Work& work : std::exchange(source->branch, {})) nodes.push_back(std::move(work));
    source->is_branch = false;
    source->capture = nullptr;
  } else if (event->captured) {
    stream->capture = source->capture;
    stream->is_branch = stream->capture->has_branches = true;
  } else if (!controls.drop_stream_waits) {
    enqueue(stream, [recorded = *event] { run_until(recorded.stream, recorded.position); });
  }
  return status();
}
// A piece of work takes a millisecond.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->timed || !end->timed || !end->stream || end->stream->started < end->position) {
    return refuse("timing of events that are untimed or have not happened");
  }
  ++counts.timings;
  return *ms = end->position - start->position, cudaSuccess;
}

// Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, state().mode), cudaSuccess;
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (std::exchange(state().capturing, true)) return refuse("a capture within a capture");
  return stream->capture = new CUgraph_st, cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  state().capturing = false;
  *pGraph = std::exchange(stream->capture, nullptr);
  for (CUstream_st& other : state().streams) {
    if (std::exchange(other.is_branch, false)) refuse("a stream did not rejoin its capture");
    other.capture = nullptr;
  }
  return status();
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return *pGraphExec = new CUgraphExec_st{*graph}, cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return delete graphExec, cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ++counts.replays;
  for (const Work& node : graphExec->nodes) enqueue(stream, node);
  // The stand-in for NCCL shares MPI with the host, so all ranks must reach its sums at one point.
  return graphExec->has_branches ? wait_for(stream, stream->queued) : status();
}
