// What a kernel launcher needs of the open GPU. Kept light, as every .cu file includes it.
#pragma once

#include <cuda_runtime_api.h>

#include "tensor/view.h"

namespace ppap::cuda {

/// All kernels run here, in order.
cudaStream_t stream();

/// Throws Error unless `status` is success. `doing` is like "launching a kernel".
void check(cudaError_t status, const char* doing);

/// Throws Error unless the type is f32 or bf16.
void require_computable(DType type);

/// While it lives, Nsight Systems shows the enclosing function's name over what it launches.
struct Marker {
  explicit Marker(const char* name = __builtin_FUNCTION());
  Marker(const Marker&) = delete;
  ~Marker();
};

/// Dense working memory. It may be dropped as soon as the kernels that use it are queued.
struct Scratch : View {
  Scratch(DType type, const Shape& sizes);
  Scratch(const Scratch&) = delete;
  ~Scratch();
};

inline bool is_aligned(const void* address, size_t bytes = 16) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

PPAP_HOST_DEVICE constexpr int64_t pieces(int64_t count, int64_t piece) {
  return (count + piece - 1) / piece;
}

}  // namespace ppap::cuda
