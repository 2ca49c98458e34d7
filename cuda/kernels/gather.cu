// Kernels that collect whole rows of channels from other places: gathers and pooling.
#include "cuda/kernels/common.cuh"

namespace ppap::cuda {
namespace {

template <class P>
void gather_rows(P, const Gather& args) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *table = args.table.as<T>(), *addend = args.addend.as<T>();
  T* out = args.out.as<T>();
  const int32_t* rows = args.rows.as<int32_t>();
  const int64_t height = args.table.shape[0], width = args.table.shape[1];
  const float scale = args.scale;
  for_each(args.out.size() / W, [=] __device__(int64_t pack) {
    const int64_t at = pack * W, i = at / width, row = rows[i];
    const bool inside = row >= 0 && row < height;
    if (!inside && addend == out) return;
    const Pack<W> value = load_optional<W>(inside ? table : nullptr, at + (row - i) * width);
    Pack<W> result = load_optional<W>(addend, at);
    PPAP_EACH(k, W) result[k] += value[k] * scale;
    store(out + at, result);
  });
}

/// A warp owns a stretch of one row of the table, and searches the list for it 32 entries at a
/// time.
template <class Out, class P>
void sum_by_row(P, const View& dy_view, const View& rows_view, const Target& dtable) {
  constexpr int W = P::W;
  const auto* dy = dy_view.as<typename P::T>();
  Out* table = dtable.as<Out>();
  const Out* old = dtable.add ? table : nullptr;
  const int32_t* rows = rows_view.as<int32_t>();
  const int64_t count = rows_view.size(), width = dtable.shape[1];
  const int64_t stretches = pieces(width, warp_size * W);
  for_each<warp_size>(dtable.shape[0] * stretches, [=] __device__(int64_t index) {
    const int64_t row = index / stretches, column = (index % stretches * warp_size + lane()) * W;
    const bool inside = column < width;
    Pack<W> sum = load_optional<W>(inside ? old : nullptr, row * width + column);
    for (int64_t first = 0; first < count; first += warp_size) {
      const bool named = first + lane() < count && rows[first + lane()] == row;
      for (unsigned left = __ballot_sync(whole_warp, named); left && inside; left &= left - 1) {
        const Pack<W> term = load<W>(dy + (first + __ffs(left) - 1) * width + column);
        PPAP_EACH(k, W) sum[k] += term[k];
      }
    }
    if (inside) store(table + row * width + column, sum);
  });
}

/// The square of side `size` in x [B, H, W, C] that element `i` of the pooled result comes from.
struct Square {
  PPAP_DEVICE Square(int64_t i, int size, int64_t across, int64_t channels)
      : size(size), step_across(channels), step_down(across * size * channels) {
    const int64_t pixel = i / channels, line = pixel / across;
    first = (line * step_down + (pixel - line * across) * channels) * size + i - pixel * channels;
  }
  /// Where its element `k` lies in x.
  PPAP_DEVICE int64_t operator[](int k) const {
    return first + k / size * step_down + k % size * step_across;
  }
  /// The maxima, and `where` each is first found. NaN beats any number.
  template <int W, class T>
  PPAP_DEVICE Pack<W> largest(const T* x, Pack<W>& where) const {
    Pack<W> most = load<W>(x + first);
    for (int k = 1; k < size * size; ++k) {
      const Pack<W> value = load<W>(x + (*this)[k]);
      PPAP_EACH(i, W) {
        if (!(value[i] <= most[i]) && most[i] == most[i]) where[i] = k, most[i] = value[i];
      }
    }
    return most;
  }

  int size;
  int64_t step_across, step_down, first;
};

template <class P>
void pool_squares(P, const View& x_view, Pooling kind, int size, const View& y_view) {
  constexpr int W = P::W;
  const auto* x = x_view.as<typename P::T>();
  auto* y = y_view.as<typename P::T>();
  const int64_t across = y_view.shape[2], channels = y_view.shape[3];
  for_each(y_view.size() / W, [=] __device__(int64_t pack) {
    const Square square(pack * W, size, across, channels);
    Pack<W> sum{}, where{};
    if (kind == Pooling::maximum) return store(y + pack * W, square.largest(x, where));
    for (int k = 0; k < size * size; ++k) {
      const Pack<W> value = load<W>(x + square[k]);
      PPAP_EACH(i, W) sum[i] += value[i];
    }
    PPAP_EACH(i, W) sum[i] /= size * size;
    store(y + pack * W, sum);
  });
}

/// x is absent for the average.
template <class P>
void spread_squares(P, const View& x_view, const View& dy_view, int size, const Target& dx_view) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *x = x_view.as<T>(), *dy = dy_view.as<T>();
  T* dx = dx_view.as<T>();
  const T* old = dx_view.add ? dx : nullptr;
  const int64_t across = dy_view.shape[2], channels = dy_view.shape[3];
  const float share = x ? 1 : 1.0F / (size * size);
  for_each(dy_view.size() / W, [=] __device__(int64_t pack) {
    const Square square(pack * W, size, across, channels);
    const Pack<W> gradient = load<W>(dy + pack * W);
    Pack<W> where{};
    if (x) square.largest(x, where);
    for (int k = 0; k < size * size; ++k) {
      Pack<W> result = load_optional<W>(old, square[k]);
      PPAP_EACH(i, W) result[i] += !x || where[i] == k ? gradient[i] * share : 0;
      store(dx + square[k], result);
    }
  });
}

}  // namespace

void CudaBackend::gather(const Gather& args) {
  const Marker marker;
  with_packs(args.out.dtype, args.out.shape[1], {&args.table, &args.out, &args.addend},
             [&](auto p) { gather_rows(p, args); });
}

void CudaBackend::gather_grad(const View& dy, const View& rows, const Target& dtable) {
  const Marker marker;
  with_packs(dy.dtype, dy.shape[1], {&dy, &dtable}, [&](auto p) {
    if (dtable.dtype == dy.dtype)
      sum_by_row<typename decltype(p)::T>(p, dy, rows, dtable);
    else
      sum_by_row<float>(p, dy, rows, dtable);
  });
}

void CudaBackend::pool(const View& x, Pooling kind, int size, const View& y) {
  const Marker marker;
  with_packs(x.dtype, x.shape[3], {&x, &y}, [&](auto p) { pool_squares(p, x, kind, size, y); });
}

void CudaBackend::pool_grad(const View& x, const View& dy, Pooling kind, int size,
                            const Target& dx) {
  const Marker marker;
  with_packs(dy.dtype, dy.shape[3], {&x, &dy, &dx}, [&](auto p) {
    spread_squares(p, kind == Pooling::maximum ? x : View(), dy, size, dx);
  });
}

}  // namespace ppap::cuda
