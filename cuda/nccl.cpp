#include "cuda/nccl.h"

#include "tensor/error.h"

#if __has_include(<nccl.h>)

#include <nccl.h>

#include <chrono>
#include <thread>
#include <utility>

#include "cuda/libraries.h"
#include "tensor/ranks.h"

namespace ppap::cuda {
namespace {

struct Api {
  const char* file = PPAP_LIBRARY_FILE("nccl", NCCL_MAJOR);
  PPAP_IMPORT(ncclGetVersion);
  PPAP_IMPORT(ncclGetErrorString);
  PPAP_IMPORT(ncclGetUniqueId);
  PPAP_IMPORT(ncclCommInitRank);
  PPAP_IMPORT(ncclCommGetAsyncError);
  PPAP_IMPORT(ncclCommAbort);
  PPAP_IMPORT(ncclAllReduce);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(ncclResult_t status) {
  if (status == ncclSuccess) return;
  fail("NCCL failed on rank {}: {}. Each rank needs a GPU of its own; NCCL_DEBUG=WARN says more",
       ranks::rank(), api().ncclGetErrorString(status));
}

}  // namespace

std::string nccl_version() {
  int version = 0;
  check(api().ncclGetVersion(&version));
  return version_text(version);
}

Nccl::Nccl() {
  ncclUniqueId id{};
  const Api& nccl = api();
  if (ranks::is_leader()) check(nccl.ncclGetUniqueId(&id));
  ranks::from_leader({id.internal, sizeof id.internal}).copy(id.internal, sizeof id.internal);
  check(nccl.ncclCommInitRank(&communicator_, ranks::count(), id, ranks::rank()));
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "starting NCCL");
  check(cudaEventCreateWithFlags(&ready_, cudaEventDisableTiming), "starting NCCL");
  check(cudaEventCreateWithFlags(&summed_, cudaEventDisableTiming), "starting NCCL");
}

// Under capture, the first wait brings our stream into the graph, and the last takes it out again.
void Nccl::begin_sum(const View& values) {
  require(communicator_ != nullptr, "the ranks have lost each other");
  check(cudaEventRecord(ready_, stream()), "summing over ranks");
  check(cudaStreamWaitEvent(stream_, ready_, 0), "summing over ranks");
  pending_ = true;
  check(api().ncclAllReduce(values.data, values.data, values.size(),
                            values.dtype == DType::f64 ? ncclFloat64 : ncclFloat32, ncclSum,
                            communicator_, stream_));
}

void Nccl::finish_sums() {
  if (!std::exchange(pending_, false)) return;
  check(cudaEventRecord(summed_, stream_), "summing over ranks");
  check(cudaStreamWaitEvent(stream(), summed_, 0), "summing over ranks");
}

void Nccl::wait_for(cudaEvent_t event) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const double limit = ranks::timeout_seconds();
  cudaError_t status = cudaSuccess;
  while ((status = cudaEventQuery(event)) == cudaErrorNotReady && communicator_) {
    cudaGetLastError();
    ncclResult_t network = ncclSuccess;
    check(api().ncclCommGetAsyncError(communicator_, &network));
    const double waited = std::chrono::duration<double>(Clock::now() - start).count();
    const bool broken = network != ncclSuccess && network != ncclInProgress;
    if (broken || waited > limit) {
      // Ends its kernels at once, but does not return while a graph that holds a sum lives.
      std::thread(api().ncclCommAbort, std::exchange(communicator_, nullptr)).detach();
      if (broken) check(network);
      fail(
          "rank {} waited {} s for the others, so one has stalled; resume the run, or raise "
          "PPAP_RANK_TIMEOUT",
          ranks::rank(), limit);
    }
    if (waited > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::this_thread::yield();
  }
  check(status, "running kernels");
}

}  // namespace ppap::cuda

#else

namespace ppap::cuda {

std::string nccl_version() { reject("this program was built without NCCL's header, nccl.h"); }
Nccl::Nccl() { nccl_version(); }
void Nccl::begin_sum(const View&) {}
void Nccl::finish_sums() {}
void Nccl::wait_for(cudaEvent_t) {}

}  // namespace ppap::cuda

#endif
