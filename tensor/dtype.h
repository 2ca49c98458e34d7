// Element types. Shared with CUDA device code.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define PPAP_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define PPAP_HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace ppap {

/// f16 is for storage only: checkpoints hold it, and copies convert it. f64 computes on the CPU
/// only, for checks.
enum class DType : uint8_t { f32, bf16, f64, f16, u8, i32, i64 };

PPAP_HOST_DEVICE constexpr int size_of(DType type) {
  switch (type) {
    case DType::u8: return 1;
    case DType::bf16:
    case DType::f16: return 2;
    case DType::f32:
    case DType::i32: return 4;
    default: return 8;
  }
}

/// True for the types that ops compute in.
constexpr bool is_real(DType type) { return type <= DType::f64; }

/// The type of sums, statistics, biases and master weights that go with `type`.
constexpr DType wide(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

constexpr const char* name_of(DType type) {
  constexpr const char* names[] = {"f32", "bf16", "f64", "f16", "u8", "i32", "i64"};
  return names[static_cast<int>(type)];
}

/// The upper half of a float, rounded to nearest even.
struct Bf16 {
  uint16_t bits;

  Bf16() = default;
  PPAP_HOST_DEVICE explicit Bf16(float value) {
    uint32_t word;
    memcpy(&word, &value, 4);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = is_nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
  }
  PPAP_HOST_DEVICE operator float() const {
    const uint32_t word = uint32_t{bits} << 16;
    float value;
    memcpy(&value, &word, 4);
    return value;
  }
};

}  // namespace ppap
