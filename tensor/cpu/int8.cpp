// Products in 8-bit integers, with scales that are found as they run, so nothing is calibrated.
//
// A row of a is low + step p, with p in [0, 255]; a column of b is scale q, with q in [-127, 127].
// So their product is step scale (p . q) + low scale sum(q). Every build sums the same integers.
#include "tensor/cpu/pack.h"

namespace ppap::cpu::PPAP_BUILD {
#ifdef PPAP_F64
void gemm_int8(const Product& product) { gemm(product); }
#else
namespace {

#ifdef PPAP_AVX512
/// For VNNI, which not every processor with AVX-512 has.
struct FourBytes {
  using Element = uint8_t;
  static PPAP_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// Without VNNI, sums of bytes' products saturate. Shorts still do twice the work of floats.
struct TwoShorts {
  using Element = int16_t;
  static PPAP_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#if defined(PPAP_AVX512)
    const auto products = (Ints)_mm512_madd_epi16((__m512i)a.raw, (__m512i)b.raw);
#elif defined(PPAP_AVX2)
    const auto products = (Ints)_mm256_madd_epi16((__m256i)a.raw, (__m256i)b.raw);
#else
    const auto lower = [](Vec x) { return (Ints)((Words)x.raw << 16) >> 16; };
    const Ints products = lower(a) * lower(b) + ((Ints)a.raw >> 16) * ((Ints)b.raw >> 16);
#endif
    return (Reals)((Ints)sum.raw + products);
  }
};

struct Range {
  Real low, high;  // with 0 between them; `high` is NaN if a value is not finite
};

template <class T>
Range range_of(const T* x, int64_t count) {
  Vec below = 0, above = 0, poison = 0;
  for_lanes(count, [&](int64_t i, int n) PPAP_INLINED {
    const Vec value = load(x + i, n);
    below = max(0.F - value, below);
    above = max(value, above);
    poison = poison + value * 0.F;
  });
  return {-largest(below), largest(above) + total(poison)};
}

/// Writes (x - low) / step, rounded, up to a whole vector in which x is 0. Returns their sum.
template <class Element, class T>
Real round_row(const T* x, int64_t count, Real low, Real step, Real* words) {
  using Narrow __attribute__((vector_size(lanes * sizeof(Element)))) = Element;
  const Real inverse = step > 1e-37F ? 1 / step : 0;
  Ints sums = {};
  for_lanes(count, [&](int64_t i, int n) PPAP_INLINED {
    // Adding 1.5 x 2^23 leaves the nearest integer in the lowest bits.
    const Vec shifted = (load(x + i, n) - low) * inverse + 0x1.8p23F;
    const Ints rounded = (Ints)((Words)shifted.raw << 16) >> 16;
    const auto narrow = __builtin_convertvector(rounded, Narrow);
    __builtin_memcpy(reinterpret_cast<char*>(words) + i * sizeof(Element), &narrow, sizeof narrow);
    sums += rounded;
  });
  return total(__builtin_convertvector(sums, Reals));
}

template <class Word, class T>
struct IntegerProduct {
  using Element = typename Word::Element;

  const Product& p;
  int64_t words = ceil_div(p.k, sizeof(Real) / sizeof(Element)), padded = round_up(p.n, lanes);
  int64_t stride = round_up(words, lanes);  // of rounded rows

  /// Each column's scale, then each scale sum(q), then the panels.
  const Real* prepared_weight() const {
    static const char this_form = 0;
    const View b{const_cast<void*>(p.b.data), p.dtype, {p.k, p.n}, {1, p.b.stride}};
    const auto fill = [&](void* memory) {
      auto* scales = static_cast<Real*>(__builtin_memset(memory, 0, 2 * padded * sizeof(Real)));
      parallel_ranges(p.n, tile_columns, [&](int64_t begin, int64_t end) {
        const Temporary rounded(tile_columns * stride * sizeof(Real));
        for (int64_t c = begin; c < end; ++c) {
          const T* column = static_cast<const T*>(p.b.data) + c * p.b.stride;
          const auto [low, high] = range_of(column, p.k);
          scales[c] = (-low > high ? -low : high) / 127;
          Real* to = rounded.as<Real>() + (c - begin) * stride;
          scales[padded + c] = scales[c] * round_row<Element>(column, p.k, 0, scales[c], to);
        }
        pack_b<Real>({rounded.as<Real>(), stride, true}, 0, words, 0, end - begin,
                     scales + 2 * padded + begin * words);
      });
    };
    const size_t bytes = (2 + words) * padded * sizeof(Real);
    return static_cast<const Real*>(prepared(*p.prepared_b, b, &this_form, bytes, fill));
  }

  void run() const {
    const Real *scales = prepared_weight(), *panels = scales + 2 * padded;
    const Temporary rounded(p.m * stride * sizeof(Real)), steps(2 * p.m * sizeof(Real));
    Real *step = steps.as<Real>(), *low = step + p.m;
    parallel_ranges(p.m, task_elements / p.k, [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        const T* row = static_cast<const T*>(p.a.data) + r * p.a.stride;
        const Range range = range_of(row, p.k);
        low[r] = range.low;
        step[r] = (range.high - range.low) / 255;
        round_row<Element>(row, p.k, low[r], step[r], rounded.as<Real>() + r * stride);
      }
    });

    const int64_t most = max(1, block_bytes / (words * tile_columns * sizeof(Real)));
    const int64_t width = most * tile_columns, height = 11 * tile_rows,
                  bands = ceil_div(p.m, height);
    parallel_for(ceil_div(p.n, width) * bands, [&](int64_t task) {
      const int64_t left = task / bands * width, top = task % bands * height;
      Tile tile = {};
      for (int64_t row = top; row < min(top + height, p.m); row += tile_rows) {
        const Strip strip(p.out, row, min(tile_rows, p.m - row));
        const Rows a =
            Rows::strided(rounded.as<Real>() + row * stride, stride * sizeof(Real), strip.rows);
        for (int64_t c = left; c < min(left + width, p.n); c += tile_columns) {
          const int64_t count = min(tile_columns, p.n - c);
          prefetch(p.out, strip, c, count);
          multiply_tile<Word>(count, a, panels + c * words, words, tile);
          for (int r = 0; r < strip.rows; ++r) {
            const Vec row_step = step[row + r], row_low = low[row + r];
            for (int64_t i = 0; i < count; i += lanes) {
              Real* sums = tile.sums + r * tile_columns + i;
              const Vec dot = __builtin_convertvector((Ints)load(sums).raw, Reals);
              store(sums, dot * row_step * load(scales + c + i) +
                              row_low * load(scales + padded + c + i));
            }
          }
          finish(p.out, strip, c, count, tile);
        }
      }
    });
  }
};

}  // namespace

void gemm_int8(const Product& product) {
  with_type(product.dtype, [&]<class T>(T) {
#ifdef PPAP_AVX512
    if (__builtin_cpu_supports("avx512vnni")) return IntegerProduct<FourBytes, T>{product}.run();
#endif
    IntegerProduct<TwoShorts, T>{product}.run();
  });
}
#endif

}  // namespace ppap::cpu::PPAP_BUILD
