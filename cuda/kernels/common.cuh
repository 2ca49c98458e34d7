// What the kernels share: launches, 16-byte accesses, warp sums and tensor/math.h on floats.
#pragma once

#ifdef __CUDACC__
#include "cuda/kernels/hardware.cuh"
#endif

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "cuda/backend.h"
#include "cuda/stream.h"

#define PPAP_DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#define PPAP_UNROLL _Pragma("unroll")
#else
#define PPAP_UNROLL
#endif

namespace ppap::cuda {

constexpr int warp_size = 32, block_size = 256;
constexpr unsigned whole_warp = 0xffffffffU;
constexpr float log2e = 1.4426950408889634F;

// Launches. A grid has one axis, which may be 2^31 blocks long.

template <class Args>
void launch(void (*kernel)(Args), int64_t blocks, int threads, size_t shared_bytes,
            const Args& args) {
  if (shared_bytes > 48 * 1024) {
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserving shared memory");
  }
  check(blocks > INT32_MAX ? cudaErrorInvalidConfiguration
                           : start_kernel(kernel, blocks, threads, shared_bytes, stream(), args),
        "launching a kernel");
}

template <class Body>
struct Loop {
  int64_t count;
  Body body;
};

// Asking for 3 blocks to a multiprocessor allows 80 registers. Left to itself, the assembler spills
// a few to fit in one block more.
template <int lanes, class Body>
__global__ void __launch_bounds__(block_size, 3) loop_kernel(Loop<Body> loop) {
  const int64_t index = int64_t{blockIdx.x} * (block_size / lanes) + threadIdx.x / lanes;
  if (index < loop.count) loop.body(index);
}

/// `body(i)` for each i in [0, count), in one thread, in all of a warp, or in all of a block.
template <int lanes = 1, class Body>
void for_each(int64_t count, const Body& body, size_t shared_bytes = 0) {
  launch(loop_kernel<lanes, Body>, pieces(count * lanes, block_size), block_size, shared_bytes,
         Loop<Body>{count, body});
}

PPAP_DEVICE int lane() { return threadIdx.x % warp_size; }

/// Over each group of `lanes` neighbours; all of them get the same bits.
template <int lanes = warp_size>
PPAP_DEVICE float warp_sum(float x) {
  PPAP_UNROLL
  for (int step = lanes / 2; step > 0; step /= 2) x += __shfl_xor_sync(whole_warp, x, step);
  return x;
}

template <int lanes = warp_size>
PPAP_DEVICE float warp_max(float x) {
  PPAP_UNROLL
  for (int step = lanes / 2; step > 0; step /= 2)
    x = fmaxf(x, __shfl_xor_sync(whole_warp, x, step));
  return x;
}

// Packs: W neighbouring elements as floats. Unless W is 1, they move 16 bytes at a time.

template <int W>
struct Pack {
  float at[W];
  PPAP_DEVICE float& operator[](int i) { return at[i]; }
  PPAP_DEVICE float operator[](int i) const { return at[i]; }
};

#define PPAP_EACH(i, count) PPAP_UNROLL for (int i = 0; i < (count); ++i)

PPAP_DEVICE float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
PPAP_DEVICE float high_bf16(uint32_t pair) { return __uint_as_float(pair & 0xffff0000U); }

template <int W, class T>
PPAP_DEVICE Pack<W> load(const T* from) {
  Pack<W> x;
  if constexpr (W == 1) {
    x[0] = static_cast<float>(*from);
  } else if constexpr (std::is_same_v<T, Bf16>) {
    static_assert(W == 8);
    const uint4 raw = *reinterpret_cast<const uint4*>(from);
    const uint32_t pairs[] = {raw.x, raw.y, raw.z, raw.w};
    PPAP_EACH(i, 4) x[2 * i] = low_bf16(pairs[i]), x[2 * i + 1] = high_bf16(pairs[i]);
  } else {
    static_assert(std::is_same_v<T, float> && W % 4 == 0);
    PPAP_EACH(i, W / 4) {
      const float4 raw = reinterpret_cast<const float4*>(from)[i];
      x[4 * i] = raw.x, x[4 * i + 1] = raw.y, x[4 * i + 2] = raw.z, x[4 * i + 3] = raw.w;
    }
  }
  return x;
}

template <int W, class T>
PPAP_DEVICE void store(T* to, const Pack<W>& x) {
  if constexpr (W == 1) {
    *to = T(x[0]);
  } else if constexpr (std::is_same_v<T, Bf16> && W == 4) {
    *reinterpret_cast<uint2*>(to) = {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3])};
  } else if constexpr (std::is_same_v<T, Bf16>) {
    *reinterpret_cast<uint4*>(to) = {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3]),
                                     pack_bf16(x[4], x[5]), pack_bf16(x[6], x[7])};
  } else {
    PPAP_EACH(i, W / 4) {
      reinterpret_cast<float4*>(to)[i] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
    }
  }
}

/// Zeros from an optional argument that is absent.
template <int W, class T>
PPAP_DEVICE Pack<W> load_optional(const T* from, int64_t index) {
  return from ? load<W>(from + index) : Pack<W>{};
}

template <class Element, int width>
struct Packing {
  using T = Element;
  static constexpr int W = width;
};

/// Calls `run(Packing<T, W>{})` with the widest packs that rows of `columns` elements of `type`
/// allow in all of the dense `views`.
template <class Run>
void with_packs(DType type, int64_t columns, std::initializer_list<const View*> views, Run run) {
  const bool whole = columns * size_of(type) % 16 == 0 &&
                     std::all_of(views.begin(), views.end(),
                                 [](const View* view) { return is_aligned(view->data); });
  if (type == DType::bf16)
    whole ? run(Packing<Bf16, 8>{}) : run(Packing<Bf16, 1>{});
  else
    whole ? run(Packing<float, 4>{}) : run(Packing<float, 1>{});
}

/// f32 or bf16 elements whose type is known only at run time: for kernels that are not hot.
struct Reals {
  Reals(const View& view) : data(view.data), narrow(view.dtype == DType::bf16) {}
  Reals(const Target& target) : Reals(static_cast<const View&>(target)) { add = target.add; }

  PPAP_DEVICE explicit operator bool() const { return data != nullptr; }
  PPAP_DEVICE float operator[](int64_t i) const {
    return narrow ? float(static_cast<const Bf16*>(data)[i]) : static_cast<const float*>(data)[i];
  }
  /// Overwrites, or adds if the target said so.
  PPAP_DEVICE void put(int64_t i, float value) const {
    if (add) value += (*this)[i];
    if (narrow)
      static_cast<Bf16*>(data)[i] = Bf16(value);
    else
      static_cast<float*>(data)[i] = value;
  }

  void* data;
  bool narrow, add = false;
};

/// The number type that tensor/math.h is written for, for results of type T. For bf16 it divides
/// and exponentiates by the hardware's approximations, whose error the rounding hides: with exact
/// ones, QuickGELU takes as long to compute as to load.
template <class T>
struct Number {
  PPAP_HOST_DEVICE Number(float value) : value(value) {}
  float value;
  static constexpr bool rough = std::is_same_v<T, Bf16>;

#define PPAP_OPERATOR(Result, op) \
  friend PPAP_DEVICE Result operator op(Number a, Number b) { return a.value op b.value; }
  PPAP_OPERATOR(Number, +)
  PPAP_OPERATOR(Number, -)
  PPAP_OPERATOR(Number, *)
  PPAP_OPERATOR(bool, <)
  PPAP_OPERATOR(bool, >)
  PPAP_OPERATOR(bool, ==)
#undef PPAP_OPERATOR
  friend PPAP_DEVICE Number operator/(Number a, Number b) {
    return rough ? __fdividef(a.value, b.value) : a.value / b.value;
  }
  friend PPAP_DEVICE Number exp(Number x) {
    return rough ? fast_exp2(x.value * log2e) : expf(x.value);
  }
  friend PPAP_DEVICE Number log(Number x) { return logf(x.value); }
  friend PPAP_DEVICE Number sqrt(Number x) { return sqrtf(x.value); }
  friend PPAP_DEVICE Number erf(Number x) { return erff(x.value); }
  friend PPAP_DEVICE Number select(bool holds, Number a, Number b) { return holds ? a : b; }
};
using Real = Number<float>;

/// a = math::evaluate(a, b, dy) for the function with this index. All threads take the same branch,
/// so one kernel serves every function at the cost of a jump for each pack.
template <math::Part part, bool binary, class T = float, int W, class F, class... Rest>
PPAP_DEVICE void evaluate(math::List<F, Rest...>, int index, Pack<W>& a, const Pack<W>& b,
                          const Pack<W>& dy) {
  if constexpr (math::is_binary<F> == binary) {
    if (index == 0) {
      PPAP_EACH(i, W) a[i] = math::evaluate<F, part, Number<T>>(a[i], b[i], dy[i]).value;
      return;
    }
  }
  if constexpr (sizeof...(Rest) > 0) {
    evaluate<part, binary, T>(math::List<Rest...>{}, index - 1, a, b, dy);
  }
}

}  // namespace ppap::cuda
