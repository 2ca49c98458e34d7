// A block of b's columns is packed and stays in the core's L2 cache while rows of a stream past it,
// six at a time and read where they lie. Most products need a single pass along k, so a tile's sums
// go from registers through the epilogue to memory once.
#include "tensor/cpu/gemm.h"

#include "tensor/cpu/pack.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

constexpr int64_t max_pass_words = 1100;
constexpr int64_t task_products = 1 << 18;  // word products that are worth a task

/// Adds the same rectangle of a dense matrix, `stride` wide, to a tile.
void add_earlier(const Real* earlier, int64_t stride, const Strip& strip, int64_t column,
                 int64_t columns, Tile& tile) {
  for (int r = 0; r < strip.rows; ++r) {
    const Real* from = earlier + (strip.first + r) * stride + column;
    Real* sums = tile.sums + r * tile_columns;
    for_lanes(columns, [=](int64_t i, int n)
                           PPAP_INLINED { store(sums + i, load(sums + i) + load(from + i, n)); });
  }
}

/// The part of a product that lies in [k, k + depth).
template <class T>
struct Pass {
  const Product& product;
  int64_t k, depth;
  Output out;
  const Real* earlier;  // [m, n] sums of the passes before, or null
  const Real* packed;   // all of b's panels for this pass, or null
  int64_t words = ceil_div(depth, per_word<T>);
  Block<Real> transposed = {};

  void run() {
    if (product.a.transposed) transpose_all();
    const int64_t panels = ceil_div(product.n, tile_columns);
    const int64_t tasks = min(thread_count(), 1 + product.m * product.n * words / task_products);
    const int64_t most = max(1, block_bytes / (words * tile_columns * sizeof(Real)));
    // With few rows, packing is a large share of the work, so threads should not repeat it.
    const bool own_blocks = tasks > 1 && !packed && product.m <= 1024;
    const int64_t wanted = round_up(ceil_div(panels, most), own_blocks ? tasks : 1);
    const int64_t width = ceil_div(panels, wanted) * tile_columns,
                  blocks = ceil_div(product.n, width);
    if (tasks == 1) {
      for (int64_t column = 0; column < product.n; column += width) {
        int64_t next_row = 0;
        visit(column, width, next_row);
      }
      return;
    }
    // Each block is one task. Further tasks join the last blocks, and take rows from them.
    const Temporary memory(blocks * sizeof(int64_t));
    __builtin_memset(memory.as<void>(), 0, blocks * sizeof(int64_t));
    parallel_for(blocks + round_up(tasks, min(blocks, tasks)), [&](int64_t task) {
      const int64_t block = task < blocks ? task : blocks - 1 - (task - blocks) % blocks;
      visit(block * width, width, memory.as<int64_t>()[block]);
    });
  }

  void transpose_all() {
    const int64_t stride = (ceil_div(words, lanes) | 1) * lanes;  // odd, to use all cache sets
    auto* to =
        static_cast<Real*>(scratch(Scratch::transposed_a, product.m * stride * sizeof(Real)));
    parallel_ranges(product.m, 128, [&](int64_t begin, int64_t end) {
      transpose_a<T>(product.a, k, depth, begin, end - begin, to + begin * stride, stride);
    });
    transposed = {to, stride};
  }

  /// Multiplies rows by one block of columns, for as long as `next_row` has any left.
  void visit(int64_t column, int64_t width, int64_t& next_row) const {
    const int64_t columns = min(width, product.n - column);
    const int64_t claim = round_up(ceil_div(4 * task_products, words * columns), tile_rows);
    const Real* block = packed ? packed + column * words : nullptr;
    if (const int64_t started = __atomic_load_n(&next_row, __ATOMIC_RELAXED);
        started > 0 && !packed && product.m - started < 64) {
      return;  // too few are left to repay packing
    }
    Tile tile = {};
    Upcoming next_block;
    if (packed) {
      const int64_t next = min(column + thread_count() * width, product.n);
      next_block = {packed + next * words,
                    min(width, product.n - next) * words * int64_t{sizeof(Real)},
                    ceil_div(product.m, tile_rows) * ceil_div(columns, tile_columns)};
    }
    for (int64_t row; (row = __atomic_fetch_add(&next_row, claim, __ATOMIC_RELAXED)) < product.m;) {
      if (!block) {
        auto* to = static_cast<Real*>(
            scratch(Scratch::packed_b, round_up(columns, lanes) * words * sizeof(Real)));
        pack_b<T>(product.b, k, depth, column, columns, to);
        block = to;
      }
      for (const int64_t end = min(row + claim, product.m); row < end; row += tile_rows) {
        multiply_strip({out, row, min(tile_rows, end - row)}, column, columns, block, tile,
                       next_block);
      }
    }
  }

  /// The next strip of a, if it is one run of memory.
  Upcoming rows_after(const Strip& strip, int64_t tiles) const {
    const int64_t first = strip.first + strip.rows, rows = min(tile_rows, product.m - first);
    if (transposed.data) {
      const int64_t stride = transposed.stride;
      return {transposed.data + first * stride, rows * stride * int64_t{sizeof(Real)}, tiles};
    }
    if (product.a.patches || product.a.stride != depth) return {};
    return {static_cast<const T*>(product.a.data) + first * depth,
            rows * depth * int64_t{sizeof(T)}, tiles};
  }

  void multiply_strip(const Strip& strip, int64_t column, int64_t columns, const Real* block,
                      Tile& tile, Upcoming& next_block) const {
    const Rows a = transposed.data
                       ? Rows::strided(transposed.data + strip.first * transposed.stride,
                                       transposed.stride * sizeof(Real), strip.rows)
                       : rows_of_a<T>(product.a, k, depth, strip.first, strip.rows);
    // Sums that need no epilogue go from the registers straight to the result.
    const bool is_plain = out.dtype == real_dtype && !earlier && !out.bias && !out.addend &&
                          !out.row_scale && !out.preactivation &&
                          out.activation == math::Function{};
    Upcoming next_strip = rows_after(strip, ceil_div(columns, tile_columns));
    for (int64_t c = 0; c < columns; c += tile_columns) {
      const int64_t count = min(tile_columns, columns - c);
      next_strip.fetch_part();
      next_block.fetch_part();
      const bool direct = is_plain && count % lanes == 0;
      Places to = tile;
      for (int r = 0; direct && r < strip.rows; ++r) {
        to.row[r] = static_cast<Real*>(out.data) + strip.offsets[r] + column + c;
      }
      prefetch(out, strip, column + c, count);
      multiply_tile<RealWord<per_word<T>>>(count, a, block + c * words, words, to);
      if (direct) continue;
      if (earlier) add_earlier(earlier, product.n, strip, column + c, count, tile);
      finish(out, strip, column + c, count, tile);
    }
  }
};

/// The length of equal passes, each a whole number of words, that cover `length`.
template <class T>
int64_t pass_depth(int64_t length) {
  return round_up(ceil_div(length, ceil_div(length, max_pass_words * per_word<T>)), 32);
}

/// All of b, packed pass by pass, and kept with the weight.
template <class T>
const Real* prepared_panels(const Product& p) {
  static const char this_build = 0;
  const int64_t padded = round_up(p.n, lanes), depth = pass_depth<T>(p.k);
  const View b{const_cast<void*>(p.b.data), p.dtype, {p.k, p.n}, {p.b.stride, p.b.transposed}};
  const size_t bytes = ceil_div(p.k, per_word<T>) * padded * sizeof(Real);
  return static_cast<const Real*>(prepared(*p.prepared_b, b, &this_build, bytes, [&](void* memory) {
    parallel_ranges(p.n, tile_columns, [&](int64_t begin, int64_t end) {
      for (int64_t k = 0; k < p.k; k += depth) {
        const int64_t here = min(depth, p.k - k);
        pack_b<T>(p.b, k, here, begin, end - begin,
                  static_cast<Real*>(memory) + k / per_word<T> * padded +
                      begin * ceil_div(here, per_word<T>));
      }
    });
  }));
}

/// Takes [begin, end) of k to `out`. `sums` is [m, n] of working memory, for more than one pass.
template <class T>
void multiply_range(const Product& p, int64_t begin, int64_t end, const Output& out, Real* sums,
                    const Real* panels) {
  const int64_t depth = pass_depth<T>(end - begin);
  for (int64_t k = begin; k < end; k += depth) {
    Pass<T>{p,
            k,
            min(depth, end - k),
            k + depth >= end ? out : Output{sums, real_dtype, p.n},
            k > begin ? sums : nullptr,
            panels ? panels + k / per_word<T> * round_up(p.n, lanes) : nullptr}
        .run();
  }
}

/// A small result with a long k, such as a filter's gradient, is shared out along k.
template <class T>
void multiply_split(const Product& p) {
  const int64_t length = round_up(max(512, ceil_div(p.k, 64)), 32), parts = ceil_div(p.k, length);
  const int64_t size = round_up(p.m * p.n, 16);
  const Temporary memory(parts * size * sizeof(Real));
  parallel_ranges(p.k, length, [&](int64_t begin, int64_t end) {
    Real* sums = memory.as<Real>() + begin / length * size;
    multiply_range<T>(p, begin, end, {sums, real_dtype, p.n}, sums, nullptr);
  });
  parallel_ranges(p.m, tile_rows, [&](int64_t begin, int64_t end) {
    const Strip strip(p.out, begin, end - begin);
    for (int64_t column = 0; column < p.n; column += tile_columns) {
      const int64_t columns = min(tile_columns, p.n - column);
      Tile tile = {};
      for (int64_t part = 0; part < parts; ++part) {
        add_earlier(memory.as<Real>() + part * size, p.n, strip, column, columns, tile);
      }
      finish(p.out, strip, column, columns, tile);
    }
  });
}

}  // namespace

void gemm(const Product& p) {
  with_type(p.dtype, [&]<class T>(T) {
    // Only gradients of weights are split, so a sample's results do not depend on its batch.
    if (p.a.transposed && p.k >= 1024 && p.m * p.n <= 40'000) return multiply_split<T>(p);
    const Real* panels = p.prepared_b ? prepared_panels<T>(p) : nullptr;
    if (pass_depth<T>(p.k) >= p.k) return multiply_range<T>(p, 0, p.k, p.out, nullptr, panels);
    const Temporary sums(p.m * p.n * sizeof(Real));
    multiply_range<T>(p, 0, p.k, p.out, sums.as<Real>(), panels);
  });
}

}  // namespace ppap::cpu::PPAP_BUILD
