// Rearranging a product's inputs for the micro-kernel, which works on words. A word is one Real,
// or two neighbours along k if the processor multiplies bf16 pairs. So one body serves all types.
#pragma once

#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {

#ifdef PPAP_NATIVE_BF16
template <class T>
constexpr int per_word = sizeof(Real) / sizeof(T);
#else
template <class T>
constexpr int per_word = 1;
#endif

// The micro-kernel keeps tile_rows x tile_vectors sums in registers: 24 of 32, or 12 of 16.
constexpr int tile_rows = 6;
#if defined(PPAP_AVX512) || defined(__aarch64__)
constexpr int tile_vectors = 4;
#else
constexpr int tile_vectors = 2;
#endif
constexpr int tile_columns = tile_vectors * lanes;

/// The words that start at `from` and run along k, of which `left` elements remain.
template <class T>
PPAP_INLINE Vec words_along(const T* from, int64_t left) {
#ifdef PPAP_NATIVE_BF16
  if constexpr (per_word<T> == 2) {
    if (left >= 32) return (Reals)_mm512_loadu_si512(from);
    return (Reals)_mm512_maskz_loadu_epi16((1U << left) - 1, from);
  }
#endif
  return load(from, min(left, lanes));
}

/// One word for each of n columns, where k runs down the rows and `left` of them remain.
template <class T>
PPAP_INLINE Vec words_across(const T* from, [[maybe_unused]] int64_t stride,
                             [[maybe_unused]] int64_t left, int n) {
#ifdef PPAP_NATIVE_BF16
  if constexpr (per_word<T> == 2) {
    return (Reals)(load_bits(from, n) | (left > 1 ? load_bits(from + stride, n) << 16 : Words{}));
  }
#endif
  return load(from, n);
}

/// Copies `count` elements, or writes zeros if `from` is null. It may write up to a vector more.
template <class T>
PPAP_INLINE void spill_copy(const T* from, T* to, int64_t count) {
  constexpr int64_t step = vector_bytes / sizeof(T);
  for (; count > 0; count -= step, to += step) {
    Reals bytes = {};
    if (from) {
#ifdef PPAP_AVX512
      const uint64_t mask = count >= step ? ~0ULL : (1ULL << count * sizeof(T)) - 1;
      bytes = (Reals)_mm512_maskz_loadu_epi8(mask, from);
#else
      if (count >= step) {
        __builtin_memcpy(&bytes, from, vector_bytes);
      } else {
        __builtin_memcpy(&bytes, from, count * sizeof(T));
      }
#endif
      from += min(step, count);
    }
    __builtin_memcpy(static_cast<void*>(to), &bytes, vector_bytes);
  }
}

/// A rectangle of a matrix, in the order that it has in memory.
template <class T>
struct Block {
  const T* data;
  int64_t stride;
};

/// Rows [row, row + rows) and columns [column, column + columns) of `matrix` as it is stored.
/// Patches are gathered into scratch memory, with a zero after each row.
template <class T>
Block<T> block_of(const Matrix& matrix, int64_t row, int64_t rows, int64_t column,
                  int64_t columns) {
  const auto* data = static_cast<const T*>(matrix.data);
  if (!matrix.patches) return {data + row * matrix.stride + column, matrix.stride};

  const Patches p = *matrix.patches;
  const int64_t stride = round_up(columns + 1, 32 / sizeof(T));
  auto* block = static_cast<T*>(scratch(Scratch::gathered, rows * stride * sizeof(T) + 64));
  // Each line of a window is one run of the image. Writes go in rising order, so spills are undone.
  const int64_t run = p.window_width * p.channels, line = p.width * p.channels;
  const int64_t first_line = column / run, first_skip = column % run;
  int64_t j = row % p.across, i = row / p.across % p.down;
  const T* image = data + row / (p.across * p.down) * p.height * line;
  constexpr int64_t step = vector_bytes / sizeof(T);
  const bool whole_windows = columns == run * p.window_height;
  for (int64_t r = 0; r < rows; ++r) {
    T* to = block + r * stride;
    const int64_t x = (p.left + j * p.step) * p.channels;
    int64_t y = p.top + i * p.step + first_line;
    int64_t left = columns;
    // Most windows lie inside the image, with room to read whole vectors past their last run.
    if (whole_windows && x >= 0 && x + run <= line && y >= 0 &&
        (y + p.window_height - 1) * line + x + run + step <= p.height * line) {
      for (const T* from = image + y * line + x; left > 0; left -= run, from += line, to += run) {
        for (int64_t at = 0; at < run; at += step) {
          __builtin_memcpy(static_cast<void*>(to + at), from + at, vector_bytes);
        }
      }
    }
    for (int64_t skip = first_skip; left > 0; skip = 0, ++y) {
      const int64_t count = min(run - skip, left), start = x + skip;
      const int64_t before = max(0, -start), inside = min(count, line - start) - before;
      if (y < 0 || y >= p.height || inside <= 0) {
        spill_copy<T>(nullptr, to, count);
      } else if (inside == count) {
        spill_copy(image + y * line + start, to, count);
      } else {
        spill_copy<T>(nullptr, to, before);
        spill_copy(image + y * line + start + before, to + before, inside);
        spill_copy<T>(nullptr, to + before + inside, count - before - inside);
      }
      to += count;
      left -= count;
    }
    *to = T{};
    if (++j < p.across) continue;
    j = 0;
    if (++i < p.down) continue;
    i = 0;
    image += p.height * line;
  }
  return {block, stride};
}

/// Packs b[k, k + depth) x [column, column + columns) into panels of `tile_columns`. A panel holds
/// its vectors for the first word, then for the second, and so on; the last may have fewer vectors.
template <class T>
void pack_b(const Matrix& b, int64_t k, int64_t depth, int64_t column, int64_t columns, Real* to) {
  const int64_t words = ceil_div(depth, per_word<T>), padded = round_up(columns, lanes);
  const auto panel_width = [=](int64_t c) {
    return min(tile_columns, padded - c / tile_columns * tile_columns);
  };
  const auto place = [=](int64_t c) {
    return to + (c - c % tile_columns) * words + c % tile_columns;
  };

  if (b.transposed) {
    for (int64_t c = 0; c < columns; c += lanes) {
      const int64_t count = min(lanes, columns - c), width = panel_width(c);
      const Block<T> block = block_of<T>(b, column + c, count, k, depth);
      for (int64_t w = 0; w < words; w += lanes) {
        Vec square[lanes];
        const int64_t at = w * per_word<T>;
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          square[i] =
              i < count ? words_along(block.data + i * block.stride + at, depth - at) : Vec(0);
        }
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          if (w + i < words) store(place(c) + (w + i) * width, square[i]);
        }
      }
    }
    return;
  }
  constexpr int64_t band = 16;  // rows read together
  for (int64_t start = 0; start < depth; start += band) {
    const int64_t rows = min(band, depth - start);
    const Block<T> block = block_of<T>(b, k + start, rows, column, columns);
    for_lanes(columns, [&](int64_t c, int n) PPAP_INLINED {
      const int64_t width = panel_width(c);
      Real* word = place(c) + start / per_word<T> * width;
      for (int64_t r = 0; r < rows; r += per_word<T>, word += width) {
        store(word, words_across(block.data + r * block.stride + c, block.stride, rows - r, n));
      }
    });
  }
}

/// Writes rows [row, row + rows) of a transposed `a`, from k on, as rows of words `stride` apart.
/// `stride` is a whole number of vectors.
template <class T>
void transpose_a(const Matrix& a, int64_t k, int64_t depth, int64_t row, int64_t rows, Real* to,
                 int64_t stride) {
  const Block<T> block = block_of<T>(a, k, depth, row, rows);
  for (int64_t start = 0; start < depth; start += lanes * per_word<T>) {
    for_lanes(rows, [&](int64_t r, int n) PPAP_INLINED {
      Vec square[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        const int64_t at = start + i * per_word<T>;
        square[i] = at < depth ? words_across(block.data + at * block.stride + r, block.stride,
                                              depth - at, n)
                               : Vec(0);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (i < n) store(to + (r + i) * stride + start / per_word<T>, square[i]);
      }
    });
  }
}

/// Rows [row, row + rows) of a plain `a`, from k on, as words: in place if they already are.
/// The stride is in bytes, since rows of bf16 need not start on a word.
template <class T>
Block<char> rows_of_a(const Matrix& a, int64_t k, int64_t depth, int64_t row, int64_t rows) {
  const Block<T> block = block_of<T>(a, row, rows, k, depth);
  if (per_word<T> * sizeof(T) == sizeof(Real) &&
      (depth % per_word<T> == 0 || a.zero_padded || a.patches)) {
    return {reinterpret_cast<const char*>(block.data), block.stride * int64_t{sizeof(T)}};
  }
  const int64_t stride = round_up(ceil_div(depth, per_word<T>), lanes);
  auto* to = static_cast<Real*>(scratch(Scratch::rows_of_a, rows * stride * sizeof(Real)));
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t at = 0; at < depth; at += lanes * per_word<T>) {
      store(to + r * stride + at / per_word<T>,
            words_along(block.data + r * block.stride + at, depth - at));
    }
  }
  return {reinterpret_cast<const char*>(to), stride * int64_t{sizeof(Real)}};
}

}  // namespace ppap::cpu::PPAP_BUILD
