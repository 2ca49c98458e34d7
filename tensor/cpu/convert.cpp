#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "tensor/cpu/runs.h"
#include "tensor/cpu/runtime.h"

namespace ppap::cpu {
namespace {

/// IEEE half precision: a sign, 5 bits of exponent and 10 of fraction.
struct Half {
  uint16_t bits;

  explicit Half(float value) {
    const float size = std::abs(value);
    int exponent = 0;
    std::frexp(std::max(size, 0x1p-14F), &exponent);  // subnormals share the smallest exponent
    const auto finite = [&] {
      return ((exponent + 13) << 10) + std::lrint(std::ldexp(size, 11 - exponent));
    };
    bits = std::signbit(value) << 15 | (size < 65520       ? finite()
                                        : std::isnan(size) ? 0x7e00
                                                           : 0x7c00);
  }
  operator float() const {
    const uint32_t shifted = (bits & 0x7fffU) << 13;
    const float size = shifted >= 0x7c00U << 13 ? std::bit_cast<float>(shifted | 0x7f800000U)
                                                : std::bit_cast<float>(shifted) * 0x1p112F;
    return bits >> 15 ? -size : size;
  }
};

template <class Visitor>
void with_elements(const View& view, const Visitor& visitor) {
  switch (view.dtype) {
    case DType::f32: return visitor(view.as<float>());
    case DType::bf16: return visitor(view.as<Bf16>());
    case DType::f64: return visitor(view.as<double>());
    case DType::f16: return visitor(view.as<Half>());
    case DType::u8: return visitor(view.as<uint8_t>());
    case DType::i32: return visitor(view.as<int32_t>());
    case DType::i64: return visitor(view.as<int64_t>());
  }
}

/// Integers saturate, and NaN becomes 0.
template <class To, class From>
To converted(From value) {
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (std::isnan(value)) return 0;
  }
  return static_cast<To>(value);
}

template <class Between>
void convert_through(const View& from, const View& to) {
  constexpr int64_t chunk = 4096;
  parallel_ranges(to.size(), chunk, [&](int64_t begin, int64_t end) {
    Between values[chunk];
    with_elements(from, [&](const auto* data) {
      for_runs(from, begin, end - begin, [&](int64_t offset, int64_t at, int64_t length) {
        for (int64_t i = 0; i < length; ++i) values[at + i] = data[offset + i * from.strides[-1]];
      });
    });
    with_elements(to, [&]<class T>(T* data) {
      for_runs(to, begin, end - begin, [&](int64_t offset, int64_t at, int64_t length) {
        for (int64_t i = 0; i < length; ++i) {
          data[offset + i * to.strides[-1]] = converted<T>(values[at + i]);
        }
      });
    });
  });
}

}  // namespace

void convert(const View& from, const View& to) {
  if (from.dtype == to.dtype && from.is_dense() && to.is_dense()) {
    std::memmove(to.data, from.data, to.size() * size_of(to.dtype));
    return;
  }
  View source = from, target = to;
  merge_axes_of(source);
  merge_axes_of(target);
  // Only i64 has values that a double does not hold.
  if (from.dtype == DType::i64) return convert_through<int64_t>(source, target);
  convert_through<double>(source, target);
}

}  // namespace ppap::cpu
