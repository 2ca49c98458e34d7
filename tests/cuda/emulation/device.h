// The stand-in device, as the fibers and the stand-in libraries use it.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "tests/cuda/emulation/controls.h"

namespace ppap::emulation {

/// The work runs only when something waits for it, or each time that its graph is replayed. If it
/// throws, the next wait fails with that message.
void enqueue(cudaStream_t stream, std::function<void()> work);

bool is_capturing();

/// Throws unless the bytes lie within one device allocation.
void require_device_range(const void* first, size_t bytes, const char* what);

/// Counts a launch, and the allocations that its arguments point to.
void count_kernel(const void* arguments, size_t bytes);

/// The most shared memory that a launch of `kernel` may ask for.
size_t shared_limit(const void* kernel);

}  // namespace ppap::emulation
