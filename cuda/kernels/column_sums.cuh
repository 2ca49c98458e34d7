// Sums down the columns of a matrix, in a fixed order and with no atomics: blocks sum bands of
// rows in f32, and a second kernel adds up the bands in f64.
#pragma once

#include "cuda/kernels/common.cuh"

namespace ppap::cuda {

/// What is added for W neighbouring columns of one row: K different terms for each.
template <int K, int W>
struct Terms {
  Pack<W> of[K];
};

template <int K>
struct Totals {
  double of[K];
};

/// `finish(matrix, column, Totals<K>)` from partial sums [matrices, bands, K, columns].
template <int K, class Finish>
void finish_sums(const float* partial, int64_t matrices, int64_t bands, int64_t columns,
                 const Finish& finish) {
  // 8 columns fill a 32-byte sector. The rest of the block shares out their bands.
  const int down = bands > 8 ? block_size / 8 : 1, across = block_size / down;
  for_each<block_size>(
      pieces(matrices * columns, across),
      [=] __device__(int64_t block) {
        const int y = threadIdx.x / across;
        const int64_t index = block * across + threadIdx.x % across;
        const int64_t matrix = index / columns, column = index % columns;
        Totals<K> total{};
        for (int64_t band = y; band < bands && matrix < matrices; band += down) {
          PPAP_EACH(k, K)
          total.of[k] += partial[((matrix * bands + band) * K + k) * columns + column];
        }
        auto* shared = static_cast<Totals<K>*>(shared_memory());
        shared[threadIdx.x] = total;
        __syncthreads();
        if (y != 0 || matrix >= matrices) return;
        for (int other = 1; other < down; ++other) {
          PPAP_EACH(k, K) total.of[k] += shared[other * across + threadIdx.x].of[k];
        }
        finish(matrix, column, total);
      },
      block_size * sizeof(Totals<K>));
}

/// For each of several matrices [rows, columns]: sums `terms(row, column)`, a Terms<K, W>, over
/// the rows, and then calls `finish(matrix, column, Totals<K>)`. `row` counts on through the
/// matrices, and `terms` is called once for each pack.
template <int K, int W, class TermsOf, class Finish>
void sum_columns(int64_t matrices, int64_t rows, int64_t columns, const TermsOf& terms,
                 const Finish& finish) {
  constexpr int64_t enough_blocks = 1024, fewest_rows_a_thread = 4;
  int across = 1;
  while (across < warp_size && across * W < columns) across *= 2;
  const int down = block_size / across;
  const int64_t tiles = pieces(columns, across * W);
  const int64_t band_rows =
      std::max(down * fewest_rows_a_thread, pieces(rows, pieces(enough_blocks, matrices * tiles)));
  const int64_t bands = pieces(rows, band_rows);
  const Scratch scratch(DType::f32, {matrices, bands, K, columns});
  float* partial = scratch.as<float>();

  for_each<block_size>(
      matrices * bands * tiles,
      [=] __device__(int64_t block) {
        const int x = threadIdx.x % across, y = threadIdx.x / across;
        const int64_t first_column = block % tiles * across * W, column = first_column + x * W;
        const int64_t band = block / tiles % bands, matrix = block / tiles / bands;
        const int64_t end = band + 1 < bands ? (band + 1) * band_rows : rows;
        Terms<K, W> sum{};
        for (int64_t row = band * band_rows + y; row < end && column < columns; row += down) {
          const Terms<K, W> term = terms(matrix * rows + row, column);
          PPAP_EACH(k, K) PPAP_EACH(i, W) sum.of[k][i] += term.of[k][i];
        }

        auto* shared = static_cast<float*>(shared_memory());  // [K, down, across * W]
        PPAP_EACH(k, K) store(shared + (k * block_size + threadIdx.x) * W, sum.of[k]);
        __syncthreads();
        const int mine = threadIdx.x;
        if (mine >= across * W || first_column + mine >= columns) return;
        PPAP_EACH(k, K) {
          float total = 0;
          for (int row = 0; row < down; ++row)
            total += shared[(k * down + row) * across * W + mine];
          partial[((matrix * bands + band) * K + k) * columns + first_column + mine] = total;
        }
      },
      block_size * sizeof(Terms<K, W>));
  finish_sums<K>(partial, matrices, bands, columns, finish);
}

}  // namespace ppap::cuda
