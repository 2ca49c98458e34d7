// Sums, maxima and softmax.
#include "cuda/kernels/column_sums.cuh"

namespace ppap::cuda {
namespace {

struct ScaledSum {
  Reals out;
  int64_t columns;
  double scale;
  PPAP_DEVICE void operator()(int64_t matrix, int64_t column, Totals<1> total) const {
    out.put(matrix * columns + column, total.of[0] * scale);
  }
};

template <class P>
void sum_down(P, const View& view, bool squares, const ScaledSum& finish) {
  constexpr int W = P::W;
  const auto* x = view.as<typename P::T>();
  const int64_t columns = view.shape[2];
  const auto terms = [=] __device__(int64_t row, int64_t column) {
    Pack<W> value = load<W>(x + row * columns + column);
    if (squares) PPAP_EACH(i, W) value[i] *= value[i];
    return Terms<1, W>{{value}};
  };
  sum_columns<1, W>(view.shape[0], view.shape[1], columns, terms, finish);
}

/// For x [rows, length, 1]: a warp takes each band of a row.
template <class P>
void sum_along(P, const View& view, bool squares, const ScaledSum& finish) {
  constexpr int W = P::W;
  constexpr int64_t band_length = 16384;
  const auto* x = view.as<typename P::T>();
  const int64_t rows = view.shape[0], length = view.shape[1], bands = pieces(length, band_length);
  const Scratch scratch(DType::f32, {rows, bands});
  float* partial = scratch.as<float>();
  for_each<warp_size>(rows * bands, [=] __device__(int64_t index) {
    const int64_t row = index / bands, start = index % bands * band_length;
    const int count = length - start < band_length ? length - start : band_length;
    Pack<W> sums{};
    for (int at = lane() * W; at < count; at += warp_size * W) {
      const Pack<W> value = load<W>(x + row * length + start + at);
      PPAP_EACH(i, W) sums[i] += squares ? value[i] * value[i] : value[i];
    }
    float sum = 0;
    PPAP_EACH(i, W) sum += sums[i];
    sum = warp_sum(sum);
    if (lane() != 0) return;
    if (bands > 1)
      partial[index] = sum;
    else
      finish(row, 0, {{sum}});
  });
  if (bands > 1) finish_sums<1>(partial, rows, bands, 1, finish);
}

}  // namespace

void CudaBackend::sum(const View& x, bool squares, double scale, const Target& out) {
  const Marker marker;
  const ScaledSum finish{out, x.shape[2], scale};
  if (x.shape[2] == 1)
    with_packs(x.dtype, x.shape[1], {&x}, [&](auto p) { sum_along(p, x, squares, finish); });
  else
    with_packs(x.dtype, x.shape[2], {&x}, [&](auto p) { sum_down(p, x, squares, finish); });
}

void CudaBackend::peaks(const View& x_view, const View& positions_view, const View& windows_view) {
  const Marker marker;
  const Reals x = x_view, windows = windows_view;
  int32_t* positions = positions_view.as<int32_t>();
  const int height = x_view.shape[1], width = x_view.shape[2];
  const int side = windows_view ? windows_view.shape[-1] : 0;
  const int64_t channels = x_view.shape[3];
  for_each<warp_size>(x_view.shape[0] * channels, [=] __device__(int64_t map) {
    const int64_t first = map / channels * height * width * channels + map % channels;
    float most = -INFINITY;
    int best = 0;
    for (int at = lane(); at < height * width; at += warp_size) {
      const float value = x[first + at * channels];
      if (value > most) most = value, best = at;
    }
    for (int step = warp_size / 2; step > 0; step /= 2) {
      const float other = __shfl_xor_sync(whole_warp, most, step);
      const int place = __shfl_xor_sync(whole_warp, best, step);
      if (other > most || (other == most && place < best)) most = other, best = place;
    }
    if (lane() == 0) positions[map] = best;
    for (int k = lane(); k < side * side; k += warp_size) {
      const int row = best / width + k / side - side / 2,
                column = best % width + k % side - side / 2;
      const bool inside = row >= 0 && row < height && column >= 0 && column < width;
      windows.put(map * side * side + k, inside ? x[first + (row * width + column) * channels] : 0);
    }
  });
}

void CudaBackend::softmax(const View& x_view, bool logarithm, const View& y_view) {
  const Marker marker;
  const Reals x = x_view, y = y_view;
  const int64_t width = x_view.shape[1];
  for_each<warp_size>(x_view.shape[0], [=] __device__(int64_t row) {
    const int64_t first = row * width + lane(), end = (row + 1) * width;
    float most = -INFINITY, sum = 0;
    for (int64_t i = first; i < end; i += warp_size) most = fmaxf(most, x[i]);
    most = warp_max(most);
    for (int64_t i = first; i < end; i += warp_size) sum += expf(x[i] - most);
    sum = warp_sum(sum);
    for (int64_t i = first; i < end; i += warp_size) {
      y.put(i, logarithm ? x[i] - most - logf(sum) : expf(x[i] - most) / sum);
    }
  });
}

// dx = y (dy - sum(dy y)), or for the logarithm dy - exp(y) sum(dy).
void CudaBackend::softmax_grad(const View& y_view, const View& dy_view, bool logarithm,
                               const View& dx_view) {
  const Marker marker;
  const Reals y = y_view, dy = dy_view, dx = dx_view;
  const int64_t width = y_view.shape[1];
  for_each<warp_size>(y_view.shape[0], [=] __device__(int64_t row) {
    const int64_t first = row * width + lane(), end = (row + 1) * width;
    float sum = 0;
    for (int64_t i = first; i < end; i += warp_size) sum += logarithm ? dy[i] : dy[i] * y[i];
    sum = warp_sum(sum);
    for (int64_t i = first; i < end; i += warp_size) {
      dx.put(i, logarithm ? dy[i] - expf(y[i]) * sum : y[i] * (dy[i] - sum));
    }
  });
}

}  // namespace ppap::cuda
