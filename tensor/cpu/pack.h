// Rearranging a product's inputs into the micro-kernel's words.
#pragma once

#include "tensor/cpu/tile.h"

namespace ppap::cpu::PPAP_BUILD {

#ifdef PPAP_NATIVE_BF16
template <class T>
constexpr int per_word = sizeof(Real) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
#else
template <class T>
constexpr int per_word = 1;
#endif

template <int count>
struct RealWord {
  static PPAP_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#ifdef PPAP_NATIVE_BF16
    if constexpr (count == 2) return _mm512_dpbf16_ps(sum.raw, (__m512bh)a.raw, (__m512bh)b.raw);
#endif
    return a * b + sum;
  }
};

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

/// Walks through the windows of `patches`, from number `row` on.
template <class T>
class Windows {
 public:
  PPAP_INLINE Windows(const Matrix& matrix, int64_t row) : p_(*matrix.patches) {
    const int64_t line = row / p_.across;
    i_ = line % p_.down;
    j_ = row % p_.across;
    image_ = static_cast<const T*>(matrix.data) + line / p_.down * p_.image;
  }
  /// The window's first element.
  PPAP_INLINE const T* next() {
    const T* corner = image_ + i_ * p_.step_down + j_ * p_.step_across;
    if (++j_ == p_.across) {
      j_ = 0;
      if (++i_ == p_.down) i_ = 0, image_ += p_.image;
    }
    return corner;
  }

 private:
  const Patches& p_;
  const T* image_;
  int64_t i_, j_;
};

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

  const int64_t run = matrix.patches->run, line = matrix.patches->line;
  const bool has_slack = matrix.patches->has_slack;
  const int64_t stride = round_up(columns + 1, 32 / sizeof(T));
  auto* block = static_cast<T*>(scratch(Scratch::gathered, rows * stride * sizeof(T) + 64));
  const int64_t first_line = column / run, first_skip = column % run;
  Windows<T> windows(matrix, row);
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = windows.next() + first_line * line;
    T* to = block + r * stride;
    for (int64_t left = columns, skip = first_skip; left > 0; skip = 0, from += line) {
      // Whole vectors are copied. Writes go in rising order, so what spills is overwritten.
      const int64_t count = min(run - skip, left);
      if (!has_slack) __builtin_memcpy(static_cast<void*>(to), from + skip, count * sizeof(T));
      for (int64_t at = 0; has_slack && at < count; at += vector_bytes / sizeof(T)) {
        __builtin_memcpy(static_cast<void*>(to + at), from + skip + at, vector_bytes);
      }
      to += count;
      left -= count;
    }
    *to = T{};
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
  const Patches* p = b.patches;
  const bool in_place = p && p->run % lanes == 0;  // no vector then spans two lines of a window
  for (int64_t start = 0; start < depth; start += band) {
    const int64_t rows = min(band, depth - start);
    const T* starts[band];
    if (in_place) {
      Windows<T> windows(b, k + start);
      for (int64_t r = 0; r < rows; ++r) starts[r] = windows.next();
    } else {
      const Block<T> block = block_of<T>(b, k + start, rows, column, columns);
      for (int64_t r = 0; r < rows; ++r) starts[r] = block.data + r * block.stride;
    }
    for_lanes(columns, [&](int64_t c, int n) PPAP_INLINED {
      const int64_t width = panel_width(c);
      const int64_t at = in_place ? (column + c) / p->run * p->line + (column + c) % p->run : c;
      Real* word = place(c) + start / per_word<T> * width;
      for (int64_t r = 0; r < rows; r += per_word<T>, word += width) {
        const int64_t stride = r + 1 < rows ? starts[r + 1] - starts[r] : 0;
        store(word, words_across(starts[r] + at, stride, rows - r, n));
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

/// Up to `tile_rows` rows of a plain `a`, from k on: in place if they already are words.
template <class T>
PPAP_INLINE Rows rows_of_a(const Matrix& a, int64_t k, int64_t depth, int64_t row, int64_t rows) {
  constexpr bool holds_words = per_word<T> * sizeof(T) == sizeof(Real);
  if (const Patches* p = a.patches; holds_words && p && p->run % per_word<T> == 0) {
    Rows result{.first_run = (p->run - k % p->run) / per_word<T>,
                .run = p->run / per_word<T>,
                .gap_bytes = (p->line - p->run) * int64_t{sizeof(T)}};
    const int64_t skipped = k / p->run * p->line + k % p->run;
    Windows<T> windows(a, row);
    for (int r = 0; r < tile_rows; ++r) {
      result.start[r] =
          r < rows ? reinterpret_cast<const char*>(windows.next() + skipped) : result.start[0];
    }
    return result;
  }
  const Block<T> block = block_of<T>(a, row, rows, k, depth);
  if (holds_words && (depth % per_word<T> == 0 || a.zero_padded || a.patches)) {
    return Rows::strided(block.data, block.stride * sizeof(T), rows);
  }
  const int64_t stride = round_up(ceil_div(depth, per_word<T>), lanes);
  auto* to = static_cast<Real*>(scratch(Scratch::rows_of_a, rows * stride * sizeof(Real)));
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t at = 0; at < depth; at += lanes * per_word<T>) {
      store(to + r * stride + at / per_word<T>,
            words_along(block.data + r * block.stride + at, depth - at));
    }
  }
  return Rows::strided(to, stride * sizeof(Real), rows);
}

}  // namespace ppap::cpu::PPAP_BUILD
