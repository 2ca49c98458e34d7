// Kernels of your own: a ladder of matrix products, from naive to tuned. `race` checks each against
// f64 and times it beside ppap's. Break one, and it says where.
#include <algorithm>
#include <cstdio>

#include "autograd/table/timing.h"
#include "tensor/threads.h"

using namespace ppap;

/// out [m, n] = a [m, k] b [k, n], all row-major. out starts as zeros.
struct Product {
  const float *a, *b;
  float* out;
  int64_t m, k, n;
};

// 1. The definition. Each step along k jumps a whole row of b, and waits for the last addition.
void naive(const Product& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      for (int64_t k = 0; k < p.k; ++k) p.out[i * p.n + j] += p.a[i * p.k + k] * p.b[k * p.n + j];
    }
  }
}

// 2. Swap two loops. Memory is now read in order, and neighbouring sums do not wait for each other.
void in_order(const Product& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t k = 0; k < p.k; ++k) {
      const float factor = p.a[i * p.k + k];
      for (int64_t j = 0; j < p.n; ++j) p.out[i * p.n + j] += factor * p.b[k * p.n + j];
    }
  }
}

// 3. Keep a tile of 6 x 16 sums in vector registers, so that each load of b feeds six multiply-adds
// and nothing is stored until the end. The 16 columns of b are first packed into a panel, which
// stays in the cache and has zeros past b's edge.
constexpr int64_t tile_rows = 6, tile_columns = 16;
using Vec __attribute__((vector_size(4 * tile_columns), aligned(4))) = float;

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
void multiply_panel(const Product& p, int64_t column) {
  const int64_t columns = std::min(tile_columns, p.n - column);
  std::vector<float> panel(p.k * tile_columns);
  for (int64_t k = 0; k < p.k; ++k) {
    std::copy_n(p.b + k * p.n + column, columns, &panel[k * tile_columns]);
  }
  for (int64_t row = 0; row < p.m; row += tile_rows) {
    Vec sums[tile_rows] = {};
    for (int64_t k = 0; k < p.k; ++k) {
      const Vec b = *reinterpret_cast<const Vec*>(&panel[k * tile_columns]);
#pragma GCC unroll 6
      for (int64_t r = 0; r < tile_rows; ++r)
        sums[r] += p.a[std::min(row + r, p.m - 1) * p.k + k] * b;
    }
#pragma GCC unroll 6
    for (int64_t r = 0; r < tile_rows; ++r) {
      const Vec sum = sums[r];
      if (row + r < p.m) std::memcpy(p.out + (row + r) * p.n + column, &sum, 4 * columns);
    }
  }
}

void tiled(const Product& p) {
  for (int64_t column = 0; column < p.n; column += tile_columns) multiply_panel(p, column);
}

// 4. Panels do not overlap, so each can go to another thread.
void threaded(const Product& p) {
  parallel_ranges(p.n, tile_columns, [&](int64_t column, int64_t) { multiply_panel(p, column); });
}

/// From the tensors of a case, "a" and "b", to pointers.
table::Op on_tensors(void (*kernel)(const Product&)) {
  return [kernel](const table::Case& c) {
    const Tensor a = c["a"], b = c["b"];
    Tensor out = zeros({a.size(0), b.size(1)});
    kernel({a.data<float>(), b.data<float>(), out.data<float>(), a.size(0), a.size(1), b.size(1)});
    return out;
  };
}

int main() try {
  table::Row row = table::find_row("matmul");
  row.cases = {"a=[1,1] b=[1,1]", "a=[13,33] b=[33,17]", "a=[5,301] b=[301,70]"};  // odd edges
  row.bench = {"a=[384,384] b=[384,384]"};
  const table::Race race = table::race(row, {{"naive", on_tensors(naive)},
                                             {"in order", on_tensors(in_order)},
                                             {"tiled", on_tensors(tiled)},
                                             {"threaded", on_tensors(threaded)}});
  std::fputs(race.table.c_str(), stdout);
  return race.verdict.passed() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
