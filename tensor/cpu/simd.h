// The SIMD vector of one build. PPAP_BUILD names the build's namespace, and the compiler's flags
// set the width. The f64 build is the same source with doubles and the library's functions.
#pragma once

#ifdef __x86_64__
#pragma GCC diagnostic push  // GCC 12 warns about its own placeholders for undefined lanes
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#ifdef __AVX2__
#include <immintrin.h>
#endif
#pragma GCC diagnostic pop
#endif

#include <utility>

#include "tensor/dtype.h"

#define PPAP_INLINE inline __attribute__((always_inline))
#define PPAP_INLINED __attribute__((always_inline))  // for lambdas

namespace ppap::cpu::PPAP_BUILD {

#ifdef PPAP_F64
using Real = double;
using Int = int64_t;
constexpr DType real_dtype = DType::f64;
#else
using Real = float;
using Int = int32_t;
constexpr DType real_dtype = DType::f32;
#endif

#if defined(PPAP_F64) || !defined(__AVX2__)
constexpr int vector_bytes = 16;
#elif defined(__AVX512F__)
#define PPAP_AVX512
constexpr int vector_bytes = 64;
#else
#define PPAP_AVX2
constexpr int vector_bytes = 32;
#endif
#if defined(PPAP_AVX512) && defined(__AVX512BF16__)
#define PPAP_NATIVE_BF16
#endif
constexpr int lanes = vector_bytes / sizeof(Real);

using Reals = Real __attribute__((vector_size(vector_bytes)));
using Ints = Int __attribute__((vector_size(vector_bytes)));  // comparisons give these

struct Vec {
  Reals raw;
  Vec() = default;
  PPAP_INLINE Vec(Reals raw) : raw(raw) {}
  PPAP_INLINE Vec(Real value) : raw(value - Reals{}) {}
};

PPAP_INLINE Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
PPAP_INLINE Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
PPAP_INLINE Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
PPAP_INLINE Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
PPAP_INLINE Ints operator<(Vec a, Vec b) { return a.raw < b.raw; }
PPAP_INLINE Ints operator>(Vec a, Vec b) { return a.raw > b.raw; }
PPAP_INLINE Ints operator==(Vec a, Vec b) { return a.raw == b.raw; }
PPAP_INLINE Vec select(Ints condition, Vec a, Vec b) { return condition ? a.raw : b.raw; }
PPAP_INLINE Vec max(Vec a, Vec b) { return a.raw > b.raw ? a.raw : b.raw; }

PPAP_INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
PPAP_INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
PPAP_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
PPAP_INLINE int64_t round_up(int64_t a, int64_t unit) { return ceil_div(a, unit) * unit; }

// Shuffles

/// Lane i of the result is lane `Pattern::from(i)` of a followed by b.
template <class Pattern, int... i>
PPAP_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, i...>) {
#ifdef __clang__
  return __builtin_shufflevector(a.raw, b.raw, Pattern::from(i)...);
#else
  return __builtin_shuffle(a.raw, b.raw, Ints{Pattern::from(i)...});
#endif
}
template <class Pattern>
PPAP_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, lanes>{});
}

/// Of each two groups of `group` lanes, takes one from a and one from b: the first, or the second.
template <int group, bool second>
struct Alternate {
  static constexpr int from(int i) {
    return (i & group ? lanes : 0) + (second ? i | group : i & ~group);
  }
};

/// Transposes a square of vectors by exchanging its off-diagonal blocks, at each size in turn.
template <int group = 1>
PPAP_INLINE void transpose(Vec (&rows)[lanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    if (i & group) continue;
    const Vec a = rows[i], b = rows[i + group];
    rows[i] = shuffle<Alternate<group, false>>(a, b);
    rows[i + group] = shuffle<Alternate<group, true>>(a, b);
  }
  if constexpr (2 * group < lanes) transpose<2 * group>(rows);
}

template <int group = lanes / 2, class Combine>
PPAP_INLINE Real fold(Vec x, const Combine& combine) {
  x = combine(x, shuffle<Alternate<group, true>>(x, x));
  if constexpr (group > 1) return fold<group / 2>(x, combine);
  return x.raw[0];
}
PPAP_INLINE Real total(Vec x) {
  return fold(x, [](Vec a, Vec b) PPAP_INLINED { return a + b; });
}
PPAP_INLINE Real largest(Vec x) {
  return fold(x, [](Vec a, Vec b) PPAP_INLINED { return max(a, b); });
}

template <int... i>
constexpr Ints numbered(std::integer_sequence<int, i...>) {
  return Ints{i...};
}
/// The first n lanes of x, then `rest`.
PPAP_INLINE Vec first(int n, Vec x, Vec rest) {
  constexpr Ints numbers = numbered(std::make_integer_sequence<int, lanes>{});
  return n == lanes ? x : select(numbers < n, x, rest);
}

// Loads and stores touch n <= lanes elements. Lanes past n load as 0.

#ifdef PPAP_AVX512
PPAP_INLINE __mmask16 mask_of(int n) { return (1U << n) - 1; }
#endif

/// A vector type's first n elements of type T.
template <class Raw, class T>
PPAP_INLINE Raw load_raw(const T* from, int n) {
  if (Raw all; n == lanes) return __builtin_memcpy(&all, from, sizeof all), all;
#ifdef PPAP_AVX512
  if constexpr (sizeof(T) == 2) return (Raw)_mm256_maskz_loadu_epi16(mask_of(n), from);
  if constexpr (sizeof(T) == 4) return (Raw)_mm512_maskz_loadu_epi32(mask_of(n), from);
#else
  Raw some = {};
  __builtin_memcpy(&some, from, n * sizeof(T));
  return some;
#endif
}

template <class Raw, class T>
PPAP_INLINE void store_raw(T* to, Raw raw, int n) {
  if (n == lanes) return (void)__builtin_memcpy(static_cast<void*>(to), &raw, sizeof raw);
#ifdef PPAP_AVX512
  if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(to, mask_of(n), (__m256i)raw);
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_epi32(to, mask_of(n), (__m512i)raw);
#else
  __builtin_memcpy(static_cast<void*>(to), &raw, n * sizeof(T));
#endif
}

// Typed accesses, unlike memcpy, let the compiler keep pointers and sizes in registers.
// Clang lowers the alignment only if the attribute is on the name.
using LooseReals __attribute__((aligned(sizeof(Real)))) = Reals;

PPAP_INLINE Vec load(const Real* from, int n = lanes) {
  return n == lanes ? Reals(*reinterpret_cast<const LooseReals*>(from)) : load_raw<Reals>(from, n);
}
PPAP_INLINE void store(Real* to, Vec x, int n = lanes) {
  if (n != lanes) return store_raw(to, x.raw, n);
  *reinterpret_cast<LooseReals*>(to) = x.raw;
}

#ifndef PPAP_F64
using Halves = uint16_t __attribute__((vector_size(vector_bytes / 2)));
using Words = uint32_t __attribute__((vector_size(vector_bytes)));

/// Each element's bits, in the lower half of its lane.
PPAP_INLINE Words load_bits(const Bf16* from, int n) {
  const auto halves = load_raw<Halves>(from, n);
#if defined(PPAP_AVX512)
  return (Words)_mm512_cvtepu16_epi32((__m256i)halves);
#elif defined(PPAP_AVX2)
  return (Words)_mm256_cvtepu16_epi32((__m128i)halves);
#else
  return __builtin_convertvector(halves, Words);
#endif
}

PPAP_INLINE Vec load(const Bf16* from, int n = lanes) { return (Reals)(load_bits(from, n) << 16); }

PPAP_INLINE void store(Bf16* to, Vec x, int n = lanes) {
#ifdef PPAP_NATIVE_BF16
  store_raw(to, (Halves)_mm512_cvtneps_pbh(x.raw), n);
#else
  const auto word = (Words)x.raw;
  const Ints is_number = x == x;  // NOLINT(misc-redundant-expression)
  const Words rounded = is_number ? word + 0x7fffU + ((word >> 16) & 1U) : word | 0x400000U;
  store_raw(to, __builtin_convertvector(rounded >> 16, Halves), n);
#endif
}
#endif

/// Calls `body(i, n)` for each vector of [0, count); n is below `lanes` only in the last.
template <class Body>
PPAP_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(i, lanes);
  if (i < count) body(i, static_cast<int>(count - i));
}

/// Calls `body(T{})` with the C++ type of a real dtype.
template <class Body>
PPAP_INLINE void with_type([[maybe_unused]] DType dtype, const Body& body) {
#ifndef PPAP_F64
  if (dtype == DType::bf16) return body(Bf16{});
#endif
  body(Real{});
}

// Functions

template <class Function>
PPAP_INLINE Vec each_lane(Vec x, const Function& function) {
  for (int i = 0; i < lanes; ++i) x.raw[i] = function(x.raw[i]);
  return x;
}

PPAP_INLINE Vec sqrt(Vec x) {
#if defined(PPAP_AVX512)
  return _mm512_sqrt_ps(x.raw);
#elif defined(PPAP_AVX2)
  return _mm256_sqrt_ps(x.raw);
#else
  return each_lane(x, [](Real v) { return __builtin_sqrt(v); });
#endif
}

#ifdef PPAP_F64
PPAP_INLINE Vec exp(Vec x) {
  return each_lane(x, [](Real v) { return __builtin_exp(v); });
}
PPAP_INLINE Vec log(Vec x) {
  return each_lane(x, [](Real v) { return __builtin_log(v); });
}
PPAP_INLINE Vec erf(Vec x) {
  return each_lane(x, [](Real v) { return __builtin_erf(v); });
}
#else
/// e^x = 2^n e^r with |r| <= ln(2) / 2, within 2e-7. Results too small to be normal become 0.
PPAP_INLINE Vec exp(Vec x) {
  const Vec bounded = select(x > 89.F, 89.F, x);
  const Vec shifted = bounded * 1.44269504F + 0x1.8p23F;  // the sum rounds to an integer
  const Vec n = shifted - 0x1.8p23F;
  const Vec r = bounded - n * 0.693359375F + n * 2.12194440e-4F;
  Vec p = r * (1.F / 720) + 1.F / 120;
  p = (((p * r + 1.F / 24) * r + 1.F / 6) * r + 0.5F) * r + 1.F;
  p = p * r + 1.F;
#ifdef PPAP_AVX512
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x.raw, Vec(-86.F).raw, _CMP_NLT_UQ), p.raw,
                                n.raw);
#else
  const Vec half_power = (Reals)(((Words)shifted.raw + 126U) << 23);
  return select(x < -86.F, 0.F, (p + p) * half_power);
#endif
}

/// x = 2^n m with m within a factor sqrt(2) of 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
PPAP_INLINE Vec log(Vec x) {
  constexpr Real infinity = __builtin_inff();
  const Ints subnormal = x < 0x1p-126F;
  const auto bits = (Words)select(subnormal, x * 0x1p24F, x).raw;
  const Ints power = (Ints)(bits - 0x3f3504f3U) >> 23;  // the bits of sqrt(1/2)
  const Vec m = (Reals)(bits - ((Words)power << 23));
  const Vec n = __builtin_convertvector(power - (subnormal & 24), Reals);
  const Vec s = (m - 1.F) / (m + 1.F), t = s * s;
  const Vec rest = (((t * (2.F / 9) + 2.F / 7) * t + 2.F / 5) * t + 2.F / 3) * t * s;
  const Vec value = select(x < infinity, n * 0.693147181F + (s + s + rest), x);
  return select(x > 0.F, value, select(x == 0.F, -infinity, __builtin_nanf("")));
}

/// Abramowitz and Stegun's formula 7.1.26, within 4e-7.
PPAP_INLINE Vec erf(Vec x) {
  const Vec t = 1.F / (max(x, 0.F - x) * 0.3275911F + 1.F);
  Vec p = t * 1.061405429F - 1.453152027F;
  p = ((p * t + 1.421413741F) * t - 0.284496736F) * t + 0.254829592F;
  const Vec size = 1.F - p * t * exp(0.F - x * x);
  return select(x < 0.F, 0.F - size, size);
}
#endif

}  // namespace ppap::cpu::PPAP_BUILD
