// Lets a host compiler build the kernels: CUDA's built-ins, and a model of each function in
// cuda/kernels/hardware.cuh. Every thread of a block is a fiber.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensor/dtype.h"
#include "tests/cuda/emulation/device.h"

#undef __launch_bounds__
#define __launch_bounds__(...)

namespace ppap::emulation {

struct Index {
  unsigned x;
};

/// Queues a grid. Blocks run one by one, and each warp as far as it can before the next starts.
cudaError_t queue_grid(const void* kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                       cudaStream_t stream, const std::function<void()>& thread);

/// Barriers. It is a fault for some threads to miss one, or to wait at another line's.
void wait_for_block(int line);
void wait_for_warp(int line);
/// Counts the meetings of warps.
inline unsigned meetings = 0;

}  // namespace ppap::emulation

namespace ppap::cuda {

inline emulation::Index threadIdx, blockIdx, blockDim;

/// Every lane's `mine`. There are two sets, as early lanes reach the next meeting before late ones
/// have read this one's.
template <class T>
const T* from_all_lanes(const T& mine, int line) {
  static T sets[2][32];
  T* set = sets[emulation::meetings % 2];
  set[threadIdx.x % 32] = mine;
  emulation::wait_for_warp(line);
  return set;
}

inline void __syncthreads(int line = __builtin_LINE()) { emulation::wait_for_block(line); }
inline void __syncwarp(int line = __builtin_LINE()) { emulation::wait_for_warp(line); }
template <class T>
T __shfl_xor_sync(unsigned /*all lanes*/, T x, int step, int line = __builtin_LINE()) {
  return from_all_lanes(x, line)[(threadIdx.x ^ step) % 32];
}
inline unsigned __ballot_sync(unsigned /*all lanes*/, bool vote, int line = __builtin_LINE()) {
  const bool* votes = from_all_lanes(vote, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned{votes[lane]} << lane;
  return bits;
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a * (1 / b); }
using std::max, std::min;

template <class Args>
cudaError_t start_kernel(void (*kernel)(Args), unsigned blocks, unsigned threads,
                         size_t shared_bytes, cudaStream_t stream, Args args) {
  static_assert(sizeof(Args) <= 4096 && std::is_trivially_destructible_v<Args>);
  emulation::count_kernel(&args, sizeof args);
  return emulation::queue_grid(reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes,
                               stream, [=] { kernel(args); });
}

/// Starts as NaN in each block.
void* shared_memory();
inline uint32_t pack_bf16(float low, float high) {
  return Bf16(low).bits | uint32_t{Bf16(high).bits} << 16;
}
inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
/// The destination is NaN until the wait.
void copy_async(void* shared, const void* global, bool wanted);
void wait_for_copies();
template <bool transposed>
void load_matrices(uint32_t (&out)[4], const void* row);
void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace ppap::cuda
