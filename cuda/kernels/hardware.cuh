// All that is not plain C++: the launch, shared memory and inline PTX. The tests replace this one
// file with host models, and then run the kernels unchanged.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace ppap::cuda {

template <class Args>
cudaError_t start_kernel(void (*kernel)(Args), unsigned blocks, unsigned threads,
                         size_t shared_bytes, cudaStream_t stream, Args args) {
  void* arguments[] = {&args};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, arguments,
                          shared_bytes, stream);
}

__device__ __forceinline__ void* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return dynamic_shared;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Two bf16 in one register, `low` at the lower address.
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// Starts copying 16 bytes, or writing zeros unless `wanted`.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
               : "memory");
}

/// For this thread's own copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Loads four 8 x 8 matrices of bf16 from shared memory. Lane 8 m + r gives the address of row r of
/// matrix m. Lane 4 g + t gets, in out[m], elements [g][2 t] and [g][2 t + 1] of matrix m, or of
/// its transpose.
template <bool transposed>
__device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void* row) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// C [16, 8] += A [16, 16] B [16, 8] across a warp. With k = 2 t and 2 t + 1, lane 4 g + t holds
///   a = A[g][k], A[g + 8][k], A[g][k + 8], A[g + 8][k + 8];  b0 = B[k][g];  b1 = B[k + 8][g];
///   c = C[g][2 t], C[g][2 t + 1], C[g + 8][2 t], C[g + 8][2 t + 1].
__device__ __forceinline__ void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                               uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace ppap::cuda
