// A stand-in for NCCL, which sums through MPI when its stream gets that far.
#include "tests/cuda/emulation/libraries.h"

#if __has_include(<nccl.h>)

#include <nccl.h>

#include "tensor/ranks.h"

namespace ppap::emulation {
namespace {

constexpr char leaders_id[] = "from the leader";

ncclResult_t join(ncclComm_t* made, int count, ncclUniqueId id, int rank) {
  require(count == ranks::count() && rank == ranks::rank() && !strcmp(id.internal, leaders_id),
          "NCCL: the ranks disagree on who they are");
  static char communicator;
  *made = reinterpret_cast<ncclComm_t>(&communicator);
  return ncclSuccess;
}

ncclResult_t all_reduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, ncclComm_t, cudaStream_t stream) {
  require(from == to && operation == ncclSum && (type == ncclFloat32 || type == ncclFloat64),
          "NCCL: only sums of reals in place are emulated");
  const View values =
      View::dense(to, type == ncclFloat64 ? DType::f64 : DType::f32, {static_cast<int64_t>(count)});
  require_device_range(to, count * size_of(values.dtype), "NCCL's buffer");
  const std::string call = fmt::format("{} {} {}", count, size_of(values.dtype), is_capturing());
  enqueue(stream, [=] {
    for (const std::string& other : ranks::gather(call)) {
      require(other == call, "NCCL: ranks differ in size, type or capture: {} and {}", call, other);
    }
    ranks::begin_host_sum(values);
    ranks::finish_host_sums();
    ++counts.sums;
  });
  return ncclSuccess;
}

}  // namespace

Functions nccl_functions() {
  return {STAND_IN(ncclGetVersion, [](int* version) { return *version = 0, ncclSuccess; }),
          STAND_IN(ncclGetErrorString, [](auto) { return "the network broke"; }),
          STAND_IN(ncclGetUniqueId,
                   [](auto* id) { return memcpy(id, leaders_id, sizeof leaders_id), ncclSuccess; }),
          STAND_IN(ncclCommInitRank, join),
          STAND_IN(ncclCommGetAsyncError,
                   [](auto, auto* error) {
                     return *error = controls.network_broken ? ncclSystemError : ncclSuccess,
                            ncclSuccess;
                   }),
          STAND_IN(ncclCommAbort, [](auto) { return ncclSuccess; }),
          STAND_IN(ncclAllReduce, all_reduce)};
}

}  // namespace ppap::emulation

#else

ppap::emulation::Functions ppap::emulation::nccl_functions() { return {}; }

#endif
