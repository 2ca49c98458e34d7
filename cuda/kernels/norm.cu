// Layer norm and batch norm.
#include "cuda/kernels/column_sums.cuh"

namespace ppap::cuda {
namespace {

// Layer norm. A warp takes a row and passes over it several times; after the first, it is in L1.

template <class P>
void normalise_rows(P, const LayerNormArgs& args, const View& y_view) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T* x = args.x.as<T>();
  T* y = y_view.as<T>();
  const float *scale = args.scale.as<float>(), *shift = args.shift.as<float>();
  float* statistics = args.statistics.as<float>();
  const int width = args.x.shape[1];
  const float epsilon = args.epsilon;
  for_each<warp_size>(args.x.shape[0], [=] __device__(int64_t row) {
    const T* values = x + row * width;
    float sum = 0, squares = 0;
    for (int c = lane() * W; c < width; c += warp_size * W) {
      const Pack<W> value = load<W>(values + c);
      PPAP_EACH(i, W) sum += value[i];
    }
    const float mean = warp_sum(sum) / width;
    for (int c = lane() * W; c < width; c += warp_size * W) {
      const Pack<W> value = load<W>(values + c);
      PPAP_EACH(i, W) squares += (value[i] - mean) * (value[i] - mean);
    }
    const float inverse = 1 / sqrtf(warp_sum(squares) / width + epsilon);
    if (lane() == 0) statistics[2 * row] = mean, statistics[2 * row + 1] = inverse;
    for (int c = lane() * W; c < width; c += warp_size * W) {
      Pack<W> value = load<W>(values + c);
      const Pack<W> gain = load<W>(scale + c), offset = load<W>(shift + c);
      PPAP_EACH(i, W) value[i] = (value[i] - mean) * inverse * gain[i] + offset[i];
      store(y + row * width + c, value);
    }
  });
}

/// With g = dy scale and n = normalised(x): dx = (g - mean(g) - n mean(g n)) / deviation.
template <class P>
void normalise_rows_grad(P, const LayerNormArgs& args, const View& dy_view, const Target& dx_view) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *x = args.x.as<T>(), *dy = dy_view.as<T>();
  T* dx = dx_view.as<T>();
  const T* old = dx_view.add ? dx : nullptr;
  const float *scale = args.scale.as<float>(), *statistics = args.statistics.as<float>();
  const int width = args.x.shape[1];
  for_each<warp_size>(args.x.shape[0], [=] __device__(int64_t row) {
    const float mean = statistics[2 * row], inverse = statistics[2 * row + 1];
    const auto read = [&](int c, Pack<W>& g, Pack<W>& n) {
      g = load<W>(dy + row * width + c), n = load<W>(x + row * width + c);
      const Pack<W> gain = load<W>(scale + c);
      PPAP_EACH(i, W) g[i] *= gain[i], n[i] = (n[i] - mean) * inverse;
    };
    Pack<W> g, n;
    float mean_g = 0, mean_gn = 0;
    for (int c = lane() * W; c < width; c += warp_size * W) {
      read(c, g, n);
      PPAP_EACH(i, W) mean_g += g[i], mean_gn += g[i] * n[i];
    }
    mean_g = warp_sum(mean_g) / width;
    mean_gn = warp_sum(mean_gn) / width;
    for (int c = lane() * W; c < width; c += warp_size * W) {
      Pack<W> result = load_optional<W>(old, row * width + c);
      read(c, g, n);
      PPAP_EACH(i, W) result[i] += (g[i] - mean_g - n[i] * mean_gn) * inverse;
      store(dx + row * width + c, result);
    }
  });
}

/// Takes the totals of dy and of dy normalised(x).
struct AffineGrads {
  Reals dscale, dshift;
  double* sums = nullptr;  // batch norm's copy
  int64_t rows = 0, columns = 0;

  PPAP_DEVICE void operator()(int64_t, int64_t column, Totals<2> total) const {
    if (dshift) dshift.put(column, total.of[0]);
    if (dscale) dscale.put(column, total.of[1]);
    if (!sums) return;
    sums[column] = total.of[0], sums[columns + column] = total.of[1];
    if (column == 0) sums[2 * columns] = rows;
  }
};

template <class P>
void sum_row_grads(P, const LayerNormArgs& args, const View& dy_view, const AffineGrads& finish) {
  constexpr int W = P::W;
  const auto *x = args.x.as<typename P::T>(), *dy = dy_view.as<typename P::T>();
  const float* statistics = args.statistics.as<float>();
  const int64_t width = args.x.shape[1];
  const auto terms = [=] __device__(int64_t row, int64_t column) {
    const Pack<W> g = load<W>(dy + row * width + column);
    Pack<W> gn = load<W>(x + row * width + column);
    PPAP_EACH(i, W) gn[i] = g[i] * (gn[i] - statistics[2 * row]) * statistics[2 * row + 1];
    return Terms<2, W>{{g, gn}};
  };
  sum_columns<2, W>(1, args.x.shape[0], width, terms, finish);
}

// Batch norm

/// The f32 sums are of x less its first row, so that a large mean does not swamp the variance.
template <class P>
void sum_moments(P, const View& view, double* sums) {
  constexpr int W = P::W;
  const auto* x = view.as<typename P::T>();
  const int64_t rows = view.shape[0], width = view.shape[1];
  const auto terms = [=] __device__(int64_t row, int64_t column) {
    const Pack<W> value = load<W>(x + row * width + column), origin = load<W>(x + column);
    Terms<2, W> term;
    PPAP_EACH(i, W) {
      term.of[0][i] = value[i] - origin[i];
      term.of[1][i] = term.of[0][i] * term.of[0][i];
    }
    return term;
  };
  const auto finish = [=] __device__(int64_t, int64_t column, Totals<2> total) {
    const double origin = float(x[column]);
    sums[column] = total.of[0] + rows * origin;
    sums[width + column] = total.of[1] + origin * (2 * total.of[0] + rows * origin);
    if (column == 0) sums[2 * width] = rows;
  };
  sum_columns<2, W>(1, rows, width, terms, finish);
}

template <class P>
void normalise_columns(P, const BatchNormArgs& args, const View& addend_view) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *x = args.x.as<T>(), *addend = addend_view.as<T>();
  T* y = args.y.as<T>();
  const float *scale = args.scale.as<float>(), *shift = args.shift.as<float>();
  const float* statistics = args.statistics.as<float>();
  const int64_t width = args.x.shape[1];
  const bool relu = args.relu;
  for_each(args.x.size() / W, [=] __device__(int64_t pack) {
    const int64_t at = pack * W, c = at % width;
    Pack<W> value = load<W>(x + at);
    const Pack<W> extra = load_optional<W>(addend, at);
    const Pack<W> mean = load<W>(statistics + c), inverse = load<W>(statistics + width + c);
    const Pack<W> gain = load<W>(scale + c), offset = load<W>(shift + c);
    PPAP_EACH(i, W) {
      value[i] = (value[i] - mean[i]) * inverse[i] * gain[i] + offset[i] + extra[i];
      if (relu) value[i] = math::Relu::value<Real>(value[i]).value;
    }
    store(y + at, value);
  });
}

/// What both backward steps read: g = dy where the ReLU passed, and n = normalised(x).
template <class P>
struct ColumnGrads {
  using T = typename P::T;
  static constexpr int W = P::W;

  ColumnGrads(const BatchNormArgs& args, const View& dy)
      : x(args.x.as<T>()),
        y(args.relu ? args.y.as<T>() : nullptr),
        dy(dy.as<T>()),
        statistics(args.statistics.as<float>()),
        width(args.x.shape[1]) {}

  PPAP_DEVICE void read(int64_t at, int64_t column, Pack<W>& g, Pack<W>& n) const {
    g = load<W>(dy + at), n = load<W>(x + at);
    const Pack<W> out = load_optional<W>(y, at);
    const Pack<W> mean = load<W>(statistics + column),
                  inverse = load<W>(statistics + width + column);
    PPAP_EACH(i, W) {
      if (y && !(out[i] > 0)) g[i] = 0;
      n[i] = (n[i] - mean[i]) * inverse[i];
    }
  }
  PPAP_DEVICE Terms<2, W> operator()(int64_t row, int64_t column) const {
    Terms<2, W> term;
    read(row * width + column, column, term.of[0], term.of[1]);
    PPAP_EACH(i, W) term.of[1][i] *= term.of[0][i];
    return term;
  }

  const T *x, *y, *dy;
  const float* statistics;
  int64_t width;
};

template <class P>
void normalise_columns_grad(P, const BatchNormArgs& args, const View& dy, const float* means,
                            const View& dx_view, const View& daddend_view) {
  constexpr int W = P::W;
  const ColumnGrads<P> grads(args, dy);
  auto *dx = dx_view.as<typename P::T>(), *daddend = daddend_view.as<typename P::T>();
  const float* scale = args.scale.as<float>();
  for_each(args.x.size() / W, [=] __device__(int64_t pack) {
    const int64_t at = pack * W, c = at % grads.width;
    Pack<W> g, n;
    grads.read(at, c, g, n);
    if (daddend) store(daddend + at, g);
    if (!dx) return;
    const Pack<W> mean_g = load_optional<W>(means, c), gain = load<W>(scale + c);
    const Pack<W> mean_gn = load_optional<W>(means, grads.width + c);
    const Pack<W> inverse = load<W>(grads.statistics + grads.width + c);
    PPAP_EACH(i, W) g[i] = gain[i] * inverse[i] * (g[i] - mean_g[i] - n[i] * mean_gn[i]);
    store(dx + at, g);
  });
}

}  // namespace

void CudaBackend::layer_norm(const LayerNormArgs& args, const View& y) {
  const Marker marker;
  with_packs(y.dtype, y.shape[-1], {&args.x, &args.scale, &args.shift, &y},
             [&](auto p) { normalise_rows(p, args, y); });
}

void CudaBackend::layer_norm_grad(const LayerNormArgs& args, const View& dy, const Target& dx,
                                  const Target& dscale, const Target& dshift) {
  const Marker marker;
  with_packs(dy.dtype, dy.shape[-1], {&args.x, &args.scale, &dy, &dx}, [&](auto p) {
    if (dscale || dshift) sum_row_grads(p, args, dy, {dscale, dshift});
    if (dx) normalise_rows_grad(p, args, dy, dx);
  });
}

void CudaBackend::batch_norm_sums(const View& x, const View& sums) {
  const Marker marker;
  with_packs(x.dtype, x.shape[1], {&x}, [&](auto p) { sum_moments(p, x, sums.as<double>()); });
}

void CudaBackend::batch_norm(const BatchNormArgs& args, const View& sums_view,
                             const RunningMoments& running, const View& addend) {
  const Marker marker;
  const double* sums = sums_view.as<double>();
  float *statistics = args.statistics.as<float>(), *running_mean = running.mean.as<float>();
  float* running_variance = running.variance.as<float>();
  const int64_t width = args.x.shape[1];
  const double epsilon = args.epsilon, momentum = running.momentum;
  for_each(width, [=] __device__(int64_t c) {
    const double count = sums ? sums[2 * width] : 0;
    const double mean = sums ? sums[c] / count : running_mean[c];
    double variance = sums ? sums[width + c] / count - mean * mean : running_variance[c];
    if (variance < 0) variance = 0;
    statistics[c] = mean;
    statistics[width + c] = 1 / ::sqrt(variance + epsilon);
    if (!sums || !running_mean || !(fabs(mean) + variance < INFINITY)) return;
    const double unbiased = count > 1 ? variance * count / (count - 1) : variance;
    running_mean[c] += momentum * (mean - running_mean[c]);
    running_variance[c] += momentum * (unbiased - running_variance[c]);
  });
  with_packs(args.x.dtype, width,
             {&args.x, &args.y, &args.scale, &args.shift, &args.statistics, &addend},
             [&](auto p) { normalise_columns(p, args, addend); });
}

void CudaBackend::batch_norm_grad_sums(const BatchNormArgs& args, const View& dy, const View& sums,
                                       const Target& dscale, const Target& dshift) {
  const Marker marker;
  const int64_t rows = args.x.shape[0], width = args.x.shape[1];
  with_packs(dy.dtype, width, {&args.x, &args.y, &args.statistics, &dy}, [&](auto p) {
    using P = decltype(p);
    sum_columns<2, P::W>(1, rows, width, ColumnGrads<P>(args, dy),
                         AffineGrads{dscale, dshift, sums.as<double>(), rows, width});
  });
}

void CudaBackend::batch_norm_grad(const BatchNormArgs& args, const View& dy, const View& sums_view,
                                  const View& dx, const View& daddend) {
  const Marker marker;
  const int64_t width = args.x.shape[1];
  const Scratch scratch(DType::f32, {2, width});
  const double* sums = sums_view.as<double>();
  float* means = sums ? scratch.as<float>() : nullptr;
  if (sums)
    for_each(2 * width, [=] __device__(int64_t i) { means[i] = sums[i] / sums[2 * width]; });
  with_packs(dy.dtype, width, {&args.x, &args.y, &args.scale, &args.statistics, &dy, &dx, &daddend},
             [&](auto p) { normalise_columns_grad(p, args, dy, means, dx, daddend); });
}

}  // namespace ppap::cuda
