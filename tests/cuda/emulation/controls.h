// What a test can change and see in the emulation.
#pragma once

#include <cstddef>

namespace ppap::emulation {

struct Controls {
  /// Blocks, warps, lanes and streams take their turns in the opposite order.
  bool reversed = false;
  size_t memory = size_t{4} << 30;
  bool libraries_refuse = false;  // no algorithm and no plan, for any shape
  bool stalled = false;           // no event that is polled ever happens
  bool network_broken = false;
  bool only_counts = false;  // no work runs and no memory is touched, so any size is quick

  // Faults to plant: each makes the real code behave as if it had that mistake.
  bool drop_barriers = false;
  bool drop_copy_waits = false;
  bool drop_host_syncs = false;
  bool drop_stream_waits = false;
  bool swap_leading_dimensions = false;
};
inline Controls controls;

/// Calls so far.
struct Counts {
  long allocations = 0, replays = 0, timings = 0, products = 0, convolutions = 0, tensor_cores = 0;
  long sums = 0, kernels = 0;
  /// Of the tensors that each call is given. Our kernels count whole allocations, by their start.
  double kernel_bytes = 0, library_bytes = 0;
};
inline Counts counts;

}  // namespace ppap::emulation
