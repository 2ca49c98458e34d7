// The micro-kernel and its epilogue. It works on words of four bytes (eight in the f64 build): one
// Real, or as many narrower neighbours along k as one instruction multiplies and adds up. So one
// body serves all types.
#pragma once

#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {

// The micro-kernel keeps tile_rows x tile_vectors sums in registers: 24 of 32, or 12 of 16.
constexpr int tile_rows = 6;
#if defined(PPAP_AVX512) || defined(__aarch64__)
constexpr int tile_vectors = 4;
#else
constexpr int tile_vectors = 2;
#endif
constexpr int tile_columns = tile_vectors * lanes;
/// Of packed b, which stays in the core's L2 cache.
constexpr int64_t block_bytes = tile_vectors == 4 ? 560 << 10 : 200 << 10;

struct alignas(64) Tile {
  Real sums[tile_rows * tile_columns];
};

/// Where each row of a tile's sums is stored.
struct Places {
  PPAP_INLINE Places(Tile& tile) {
    for (int r = 0; r < tile_rows; ++r) row[r] = tile.sums + r * tile_columns;
  }
  Real* row[tile_rows];
};

/// Rows of `a`, as words. Each has `first_run` of them, and then runs of `run` that follow gaps.
struct Rows {
  const char* start[tile_rows];
  int64_t first_run = INT64_MAX, run = 0, gap_bytes = 0;

  /// With fewer than `tile_rows` rows, the last is repeated.
  static PPAP_INLINE Rows strided(const void* data, int64_t stride_bytes, int64_t count) {
    Rows rows;
    for (int r = 0; r < tile_rows; ++r) {
      rows.start[r] = static_cast<const char*>(data) + min(r, count - 1) * stride_bytes;
    }
    return rows;
  }
};

/// `Word::multiply_add(a, b, sum)` gives the words their meaning.
template <class Word, int vectors>
__attribute__((noinline)) void multiply_tile(const Rows& a, const Real* panel, int64_t words,
                                             const Places& to) {
  Vec sums[tile_rows][vectors];
#pragma GCC unroll 6
  for (auto& row : sums) {
#pragma GCC unroll 4
    for (Vec& sum : row) sum = 0;
  }
  int64_t at = 0;
  for (int64_t run = min(a.first_run, words); run > 0; run = min(a.run, words -= run)) {
#pragma GCC unroll 2
    for (int64_t w = 0; w < run; ++w, at += sizeof(Int), panel += vectors * lanes) {
      Vec b[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) b[v] = load(panel + v * lanes);
#pragma GCC unroll 6
      for (int r = 0; r < tile_rows; ++r) {
        Int word;
        __builtin_memcpy(&word, a.start[r] + at, sizeof word);
        const Vec repeated = (Reals)(Ints{} + word);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v)
          sums[r][v] = Word::multiply_add(repeated, b[v], sums[r][v]);
      }
    }
    at += a.gap_bytes;
  }
#pragma GCC unroll 6
  for (int r = 0; r < tile_rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) store(to.row[r] + v * lanes, sums[r][v]);
  }
}

template <class Word, int vectors = tile_vectors>
PPAP_INLINE void multiply_tile(int64_t columns, const Rows& a, const Real* panel, int64_t words,
                               const Places& to) {
  if constexpr (vectors > 1) {
    if (columns <= (vectors - 1) * lanes) {
      return multiply_tile<Word, vectors - 1>(columns, a, panel, words, to);
    }
  }
  multiply_tile<Word, vectors>(a, panel, words, to);
}

/// Up to `tile_rows` rows of the output.
struct Strip {
  Strip(const Output& out, int64_t first, int64_t rows) : first(first), rows(rows) {
    for (int r = 0; r < rows; ++r) {
      const int64_t row = first + r;
      if (const Scatter* s = out.scatter) {
        const int64_t line = row / s->across;
        offsets[r] = line / s->down * s->image_stride + line % s->down * s->down_stride +
                     row % s->across * out.stride;
      } else {
        offsets[r] = row * out.stride;
      }
    }
  }
  int64_t first, rows, offsets[tile_rows];
};

/// The epilogue: takes a tile's sums to columns [column, column + columns) of a strip.
template <class T>
void finish_as(const Output& out, const Strip& strip, int64_t column, int64_t columns, Tile& tile) {
  const Real* bias = out.bias ? out.bias + column : nullptr;
  if (out.activation != math::Function{} || out.preactivation) {
    for (int r = 0; r < strip.rows; ++r) {
      Real* sums = tile.sums + r * tile_columns;
      T* z = static_cast<T*>(out.preactivation);
      for_lanes(columns, [=, at = strip.offsets[r] + column](int64_t i, int n) PPAP_INLINED {
        const Vec value = bias ? load(sums + i) + load(bias + i, n) : load(sums + i);
        if (z) store(z + at + i, value, n);
        store(sums + i, value);
      });
    }
    evaluate(out.activation, math::Part::value, tile.sums, nullptr, nullptr, tile.sums,
             strip.rows * tile_columns);
    bias = nullptr;
  }
  const bool plain = !bias && !out.row_scale && !out.addend;
  for (int r = 0; r < strip.rows; ++r) {
    const Real* sums = tile.sums + r * tile_columns;
    const int64_t at = strip.offsets[r] + column;
    T* to = static_cast<T*>(out.data) + at;
    if (plain) {
      for_lanes(columns, [=](int64_t i, int n) PPAP_INLINED { store(to + i, load(sums + i), n); });
      continue;
    }
    const Vec scale = out.row_scale ? out.row_scale[(strip.first + r) / out.rows_per_scale] : 1;
    for_lanes(
        columns, [=, addend = static_cast<const T*>(out.addend)](int64_t i, int n) PPAP_INLINED {
          const Vec value = (bias ? load(sums + i) + load(bias + i, n) : load(sums + i)) * scale;
          store(to + i, addend ? value + load(addend + at + i, n) : value, n);
        });
  }
}

PPAP_INLINE void finish(const Output& out, const Strip& strip, int64_t column, int64_t columns,
                        Tile& tile) {
  with_type(out.dtype,
            [&]<class T>(T) PPAP_INLINED { finish_as<T>(out, strip, column, columns, tile); });
}

/// Memory that will soon be read. The processor's own prefetcher is slow to see short runs, so it
/// is asked for in equal parts, one before each tile.
class Upcoming {
 public:
  Upcoming() = default;
  PPAP_INLINE Upcoming(const void* data, int64_t bytes, int64_t tiles)
      : next_(static_cast<const char*>(data)),
        end_(next_ + bytes),
        part_(min(round_up(ceil_div(bytes, tiles), 64), 4096)) {}
  PPAP_INLINE void fetch_part() {
    for (const char* stop = next_ + min(part_, end_ - next_); next_ < stop; next_ += 64) {
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  const char *next_ = nullptr, *end_ = nullptr;
  int64_t part_ = 0;
};

/// Asks for the memory that `finish` will touch, so that it arrives while the tile is multiplied.
PPAP_INLINE void prefetch(const Output& out, const Strip& strip, int64_t column, int64_t columns) {
  const int64_t element = size_of(out.dtype);
  for (const void* matrix : {static_cast<const void*>(out.data), out.addend,
                             static_cast<const void*>(out.preactivation)}) {
    for (int r = 0; matrix && r < strip.rows; ++r) {
      const char* row = static_cast<const char*>(matrix) + (strip.offsets[r] + column) * element;
      for (int64_t byte = 0; byte < columns * element; byte += 64) __builtin_prefetch(row + byte);
    }
  }
}

}  // namespace ppap::cpu::PPAP_BUILD
