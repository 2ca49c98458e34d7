// Layer norm and batch norm.
#include "tensor/cpu/kernels.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

template <class T>
void normalise_row(const T* x, const Real* scale, const Real* shift, int64_t width, double epsilon,
                   Real* statistics, T* y) {
  Vec sum = 0, squares = 0;
  for_lanes(width, [&](int64_t i, int n) PPAP_INLINED { sum = sum + load(x + i, n); });
  const Real mean = statistics[0] = total(sum) / width;
  for_lanes(width, [&](int64_t i, int n) PPAP_INLINED {
    const Vec centred = first(n, load(x + i, n) - mean, 0);
    squares = squares + centred * centred;
  });
  const Real inverse = statistics[1] = 1 / __builtin_sqrt(total(squares) / width + epsilon);
  for_lanes(width, [=](int64_t i, int n) PPAP_INLINED {
    store(y + i, (load(x + i, n) - mean) * inverse * load(scale + i, n) + load(shift + i, n), n);
  });
}

// With g = dy * scale and u the normalised x: dx = (g - mean(g) - u mean(g u)) / deviation.
template <class T>
void normalise_row_grad(const T* x, const T* dy, const Real* scale, int64_t width,
                        const Real* statistics, T* dx, bool add, Real* dscale, Real* dshift) {
  const Real mean = statistics[0], inverse = statistics[1];
  Vec g_sum = 0, gu_sum = 0;
  for_lanes(width, [&](int64_t i, int n) PPAP_INLINED {
    const Vec d = load(dy + i, n), u = (load(x + i, n) - mean) * inverse,
              g = d * load(scale + i, n);
    g_sum = g_sum + g;
    gu_sum = gu_sum + g * u;
    store_or_add(dscale + i, d * u, n, true);
    store_or_add(dshift + i, d, n, true);
  });
  const Real g_mean = total(g_sum) / width, gu_mean = total(gu_sum) / width;
  for_lanes(dx ? width : 0, [=](int64_t i, int n) PPAP_INLINED {
    const Vec u = (load(x + i, n) - mean) * inverse, g = load(dy + i, n) * load(scale + i, n);
    store_or_add(dx + i, (g - g_mean - u * gu_mean) * inverse, n, add);
  });
}

/// Batch norm reads [R, C] as lines of several rows each, so that few channels still fill whole
/// vectors. Numbers that belong to a channel are repeated along a line.
class Lines {
 public:
  explicit Lines(const View& x)
      : channels(x.shape[1]),
        length(channels >= 256 ? channels : channels * round_up(ceil_div(128, channels), lanes)),
        size_(x.size()),
        tables_(4 * length * sizeof(Real)) {}

  /// Fills table `slot` with `value(channel)`.
  template <class Value>
  const Real* table(int slot, const Value& value) const {
    Real* table = tables_.as<Real>() + slot * length;
    for (int64_t i = 0; i < length; ++i) table[i] = i < channels ? value(i) : table[i - channels];
    return table;
  }

  /// Calls `body(element, place in its line, n)` for every vector.
  template <class Body>
  void sweep(const Body& body) const {
    parallel_ranges(ceil_div(size_, length), 2 * task_elements / length,
                    [&](int64_t begin, int64_t end) { sweep(begin, end, body); });
  }

  /// Sums the two terms that `terms(element, place, n, first, second)` sets, for each channel, into
  /// `sums` as backend.h describes.
  template <class Terms>
  void sum(const Terms& terms, double* sums) const {
    const ColumnSums columns(
        ceil_div(size_, length), length, 2 * length, [&](int64_t begin, int64_t end, Real* to) {
          sweep(begin, end, [terms, to, length = length](int64_t i, int64_t j, int n) PPAP_INLINED {
            Vec first, second;
            terms(i, j, n, first, second);
            store_or_add(to + j, first, n, true);
            store_or_add(to + length + j, second, n, true);
          });
        });
    for (int64_t c = 0; c < 2 * channels; ++c) {
      const int64_t start = c < channels ? c : length + c - channels;
      sums[c] = 0;
      for (int64_t j = 0; j < length; j += channels) sums[c] += columns[start + j];
    }
    const int64_t rows = size_ / channels;
    sums[2 * channels] = rows;
  }

  const int64_t channels, length;

 private:
  template <class Body>
  PPAP_INLINE void sweep(int64_t begin, int64_t end, Body body) const {
    for (int64_t start = begin * length; start < end * length; start += length) {
      for_lanes(min(length, size_ - start),
                [&](int64_t j, int n) PPAP_INLINED { body(start + j, j, n); });
    }
  }

  int64_t size_;
  Temporary tables_;
};

/// dy where the ReLU, if there is one, let its input through.
template <class T>
struct Passed {
  Passed(const BatchNormArgs& args, const View& dy)
      : y(args.relu ? args.y.as<T>() : nullptr), dy(dy.as<T>()) {}
  PPAP_INLINE Vec operator()(int64_t i, int n) const {
    return y ? select(load(y + i, n) > Vec(0), load(dy + i, n), 0) : load(dy + i, n);
  }
  const T *y, *dy;
};

}  // namespace

void Kernels::layer_norm(const LayerNormArgs& args, const View& y) {
  const int64_t width = args.x.shape[1];
  with_type(y.dtype, [&]<class T>(T) {
    parallel_ranges(args.x.shape[0], task_elements / width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        normalise_row(args.x.as<T>() + row * width, args.scale.as<Real>(), args.shift.as<Real>(),
                      width, args.epsilon, args.statistics.as<Real>() + 2 * row,
                      y.as<T>() + row * width);
      }
    });
  });
}

void Kernels::layer_norm_grad(const LayerNormArgs& args, const View& dy, const Target& dx,
                              const Target& dscale, const Target& dshift) {
  const int64_t width = args.x.shape[1];
  const ColumnSums sums(
      args.x.shape[0], width, 2 * width, [&](int64_t begin, int64_t end, Real* to) {
        with_type(dy.dtype, [&]<class T>(T) {
          for (int64_t row = begin; row < end; ++row) {
            normalise_row_grad(args.x.as<T>() + row * width, dy.as<T>() + row * width,
                               args.scale.as<Real>(), width, args.statistics.as<Real>() + 2 * row,
                               dx ? dx.as<T>() + row * width : nullptr, dx.add, to, to + width);
          }
        });
      });
  sums.write(0, dscale);
  sums.write(width, dshift);
}

void Kernels::batch_norm_sums(const View& x, const View& sums) {
  const Lines lines(x);
  with_type(x.dtype, [&]<class T>(T) {
    // Summing distances from the first row keeps the variance accurate when the mean is large.
    const T* data = x.as<T>();
    const Real* pivot = lines.table(0, [=](int64_t c) { return Real(data[c]); });
    double *first = sums.as<double>(), *second = first + lines.channels;
    lines.sum(
        [=](int64_t i, int64_t j, int n, Vec& distance, Vec& square) PPAP_INLINED {
          distance = load(data + i, n) - load(pivot + j, n);
          square = distance * distance;
        },
        first);
    for (int64_t c = 0; c < lines.channels; ++c) {
      const double offset = static_cast<double>(pivot[c]) * x.shape[0];
      second[c] += pivot[c] * (2 * first[c] + offset);
      first[c] += offset;
    }
  });
}

void Kernels::batch_norm(const BatchNormArgs& args, const View& sums, const RunningMoments& running,
                         const View& addend) {
  const Lines lines(args.x);
  Real *means = args.statistics.as<Real>(), *inverses = means + lines.channels;
  for (int64_t c = 0; c < lines.channels; ++c) {
    Real &running_mean = running.mean.as<Real>()[c],
         &running_variance = running.variance.as<Real>()[c];
    double mean = running_mean, variance = running_variance;
    if (const double* totals = sums.as<double>()) {
      const double count = totals[2 * lines.channels];
      mean = totals[c] / count;
      variance = totals[lines.channels + c] / count - mean * mean;
      if (variance < 0) variance = 0;
      if (__builtin_isfinite(variance)) {
        const double unbiased = count > 1 ? variance * count / (count - 1) : variance;
        running_mean += running.momentum * (mean - running_mean);
        running_variance += running.momentum * (unbiased - running_variance);
      }
    }
    means[c] = mean;
    inverses[c] = 1 / __builtin_sqrt(variance + args.epsilon);
  }
  const Real* mean = lines.table(0, [&](int64_t c) { return means[c]; });
  const Real* gain =
      lines.table(1, [&](int64_t c) { return inverses[c] * args.scale.as<Real>()[c]; });
  const Real* shift = lines.table(2, [&](int64_t c) { return args.shift.as<Real>()[c]; });
  with_type(args.x.dtype, [&]<class T>(T) {
    lines.sweep([=, x = args.x.as<T>(), y = args.y.as<T>(), other = addend.as<T>(),
                 relu = args.relu](int64_t i, int64_t j, int n) PPAP_INLINED {
      Vec value = (load(x + i, n) - load(mean + j, n)) * load(gain + j, n) + load(shift + j, n);
      if (other) value = value + load(other + i, n);
      store(y + i, relu ? math::Relu::value(value) : value, n);
    });
  });
}

void Kernels::batch_norm_grad_sums(const BatchNormArgs& args, const View& dy, const View& sums,
                                   const Target& dscale, const Target& dshift) {
  const Lines lines(args.x);
  const Real* statistics = args.statistics.as<Real>();
  const Real* mean = lines.table(0, [&](int64_t c) { return statistics[c]; });
  double *first = sums.as<double>(), *second = first + lines.channels;
  with_type(dy.dtype, [&]<class T>(T) {
    lines.sum(
        [=, x = args.x.as<T>(), passed = Passed<T>(args, dy)](int64_t i, int64_t j, int n, Vec& g,
                                                              Vec& product) PPAP_INLINED {
          g = passed(i, n);
          product = g * (load(x + i, n) - load(mean + j, n));
        },
        first);
  });
  for (int64_t c = 0; c < lines.channels; ++c) {
    second[c] *= statistics[lines.channels + c];
    if (dscale) dscale.as<Real>()[c] = second[c] + (dscale.add ? dscale.as<Real>()[c] : 0);
    if (dshift) dshift.as<Real>()[c] = first[c] + (dshift.add ? dshift.as<Real>()[c] : 0);
  }
}

void Kernels::batch_norm_grad(const BatchNormArgs& args, const View& dy, const View& sums,
                              const View& dx, const View& daddend) {
  const Lines lines(args.x);
  const Real *means = args.statistics.as<Real>(), *inverses = means + lines.channels;
  const auto average = [&, totals = sums.as<double>()](int64_t i) {
    return totals ? totals[i] / totals[2 * lines.channels] : 0;
  };
  const Real* mean = lines.table(0, [&](int64_t c) { return means[c]; });
  const Real* gain =
      lines.table(1, [&](int64_t c) { return inverses[c] * args.scale.as<Real>()[c]; });
  const Real* g_mean = lines.table(2, average);
  const Real* tilt =
      lines.table(3, [&](int64_t c) { return average(lines.channels + c) * inverses[c]; });
  with_type(dy.dtype, [&]<class T>(T) {
    lines.sweep([=, x = args.x.as<T>(), passed = Passed<T>(args, dy), to = dx.as<T>(),
                 other = daddend.as<T>()](int64_t i, int64_t j, int n) PPAP_INLINED {
      const Vec g = passed(i, n), centred = load(x + i, n) - load(mean + j, n);
      if (other) store(other + i, g, n);
      if (!to) return;
      store(to + i, (g - load(g_mean + j, n) - centred * load(tilt + j, n)) * load(gain + j, n), n);
    });
  });
}

}  // namespace ppap::cpu::PPAP_BUILD
