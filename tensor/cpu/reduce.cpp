// Kernels that sum, search or pick rows.
#include "tensor/cpu/kernels.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

constexpr int64_t block_columns = 256;

/// sums[0, columns) = those of `count` rows that lie `stride` apart.
template <class T>
void sum_rows(const T* x, int64_t count, int64_t stride, int64_t columns, bool squares,
              Real* sums) {
  const auto term = [squares](Vec v) PPAP_INLINED { return squares ? v * v : v; };
  if (stride == 1) {
    Vec even = 0, odd = 0;  // two chains, as one would wait on each addition
    for_lanes(count, [&](int64_t i, int n) PPAP_INLINED {
      const Vec next = even + term(load(x + i, n));
      even = odd;
      odd = next;
    });
    return store(sums, total(even + odd));
  }
  for (int64_t i = 0; i < columns; i += lanes) store(sums + i, 0);
  for (int64_t row = 0; row < count; ++row, x += stride) {
    for_lanes(columns, [=](int64_t i, int n) PPAP_INLINED {
      store(sums + i, load(sums + i) + term(load(x + i, n)));
    });
  }
}

/// Calls `body(where the square starts in x, where its result is in y, n)` for each vector of
/// channels in each square.
template <class Body>
void for_squares(const Shape& pooled, int size, const Body& body) {
  const int64_t width = pooled[2], channels = pooled[3], line = width * size * size * channels;
  parallel_ranges(pooled[0] * pooled[1], task_elements / line, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        for_lanes(channels, [&](int64_t c, int n) PPAP_INLINED {
          body(row * line + column * size * channels + c, (row * width + column) * channels + c, n);
        });
      }
    }
  });
}

/// Calls `body(offset from the square's start)` for each of its pixels.
template <class Body>
PPAP_INLINE void for_pixels(const Shape& pooled, int size, const Body& body) {
  for (int down = 0; down < size; ++down) {
    for (int across = 0; across < size; ++across)
      body((down * pooled[2] * size + across) * pooled[3]);
  }
}

template <class T>
PPAP_INLINE Vec square_maximum(const T* x, const Shape& pooled, int size, int n) {
  Vec best = load(x, n);
  for_pixels(pooled, size,
             [&](int64_t at) PPAP_INLINED { best = math::Maximum::value(best, load(x + at, n)); });
  return best;
}

}  // namespace

ColumnSums::ColumnSums(int64_t rows, int64_t row_elements, int64_t width,
                       Callback<int64_t, int64_t, Real*> add_rows)
    : totals_(width * sizeof(double)) {
  const int64_t grain = max(max(8, 2 * task_elements / row_elements), ceil_div(rows, 64));
  const int64_t parts = ceil_div(rows, grain), stride = round_up(width, 64);
  const Temporary memory(parts * stride * sizeof(Real));
  parallel_ranges(rows, grain, [&](int64_t begin, int64_t end) {
    Real* sums = memory.as<Real>() + begin / grain * stride;
    __builtin_memset(sums, 0, stride * sizeof(Real));
    add_rows(begin, end, sums);
  });
  auto* totals = totals_.as<double>();
  for (int64_t i = 0; i < width; ++i) totals[i] = 0;
  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t i = 0; i < width; ++i) totals[i] += memory.as<Real>()[part * stride + i];
  }
}

void ColumnSums::write(int64_t first, const Target& to) const {
  for (int64_t i = 0, count = to ? to.size() : 0; i < count; ++i) {
    to.as<Real>()[i] = (*this)[first + i] + (to.add ? to.as<Real>()[i] : 0);
  }
}

void Kernels::sum(const View& x, bool squares, double scale, const Target& out) {
  const int64_t outer = x.shape[0], count = x.shape[1], inner = x.shape[2];
  const int64_t block = min(inner, block_columns), blocks = ceil_div(inner, block);
  const int64_t run = min(count, inner == 1 ? task_elements : 1024), runs = ceil_div(count, run);

  // Long sums are taken in runs, and then the runs are summed: this also limits rounding error.
  const Temporary memory(runs > 1 ? outer * runs * inner * sizeof(Real) : 1);
  const View partial = View::dense(memory.as<Real>(), real_dtype, {outer, runs, inner});
  const Target to = runs > 1 ? Target(partial) : out;
  const Vec factor = static_cast<Real>(runs > 1 ? 1 : scale);
  parallel_ranges(outer * runs * blocks, task_elements / (run * block),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t line = task / blocks, column = task % blocks * block;
                      const int64_t start = line % runs * run, columns = min(block, inner - column);
                      alignas(64) Real sums[block_columns];
                      with_type(x.dtype, [&]<class T>(T) {
                        sum_rows(x.as<T>() + (line / runs * count + start) * inner + column,
                                 min(run, count - start), inner, columns, squares, sums);
                      });
                      with_type(to.dtype, [&]<class T>(T) {
                        for_lanes(columns, [&](int64_t i, int n) PPAP_INLINED {
                          store_or_add(to.as<T>() + line * inner + column + i,
                                       load(sums + i) * factor, n, to.add);
                        });
                      });
                    }
                  });
  if (runs > 1) sum(partial, false, scale, out);
}

void Kernels::peaks(const View& x, const View& positions, const View& windows) {
  const int64_t height = x.shape[1], width = x.shape[2], channels = x.shape[3];
  const int64_t side = windows ? windows.shape[2] : 0, image = height * width * channels;
  with_type(x.dtype, [&]<class T>(T) {
    parallel_ranges(x.shape[0], task_elements / image, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) {
        const T* maps = x.as<T>() + b * image;
        int32_t* found = positions.as<int32_t>() + b * channels;
        for_lanes(channels, [&](int64_t c, int n) PPAP_INLINED {
          Vec best = load(maps + c, n);
          Ints where = {};
          for (Int pixel = 1; pixel < height * width; ++pixel) {
            const Vec value = load(maps + pixel * channels + c, n);
            where = value > best ? Ints{} + pixel : where;
            best = max(value, best);
          }
          for (int i = 0; i < n; ++i) found[c + i] = where[i];
        });
        for (int64_t c = 0; c < channels && windows; ++c) {
          Real* window = windows.as<Real>() + (b * channels + c) * side * side;
          const int64_t top = found[c] / width - side / 2, left = found[c] % width - side / 2;
          for (int64_t row = top; row < top + side; ++row) {
            for (int64_t column = left; column < left + side; ++column) {
              const bool inside = row >= 0 && row < height && column >= 0 && column < width;
              *window++ = inside ? Real(maps[(row * width + column) * channels + c]) : 0;
            }
          }
        }
      }
    });
  });
}

void Kernels::gather(const Gather& args) {
  const int64_t width = args.table.shape[1];
  const Vec scale = static_cast<Real>(args.scale);
  with_type(args.table.dtype, [&]<class T>(T) {
    parallel_ranges(args.rows.size(), task_elements / width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = args.rows.as<int32_t>()[i];
        const bool inside = row >= 0 && row < args.table.shape[0];
        const T* from = inside ? args.table.as<T>() + row * width : nullptr;
        const T* addend = args.addend ? args.addend.as<T>() + i * width : nullptr;
        T* to = args.out.as<T>() + i * width;
        if (!from && addend == to) continue;
        for_lanes(width, [=](int64_t c, int n) PPAP_INLINED {
          const Vec value = from ? load(from + c, n) * scale : Vec(0);
          store(to + c, addend ? value + load(addend + c, n) : value, n);
        });
      }
    });
  });
}

void Kernels::gather_grad(const View& dy, const View& rows, const Target& dtable) {
  // A row may be read thousands of times, and a bf16 sum stops growing after a few hundred.
  if (dtable.dtype != real_dtype) {
    const Temporary memory(dtable.size() * sizeof(Real));
    const View sums = View::dense(memory.as<void>(), real_dtype, dtable.shape);
    gather_grad(dy, rows, sums);
    return map({.a = sums, .out = dtable});
  }
  if (!dtable.add) map({.out = dtable});
  const int64_t width = dtable.shape[1], count = rows.size();
  const auto add_columns = [&](const auto* from, auto* to, int64_t columns) {
    for (int64_t i = 0; i < count; ++i, from += width) {
      const int64_t row = rows.as<int32_t>()[i];
      if (row < 0 || row >= dtable.shape[0]) continue;
      for_lanes(columns, [=](int64_t c, int n) PPAP_INLINED {
        store_or_add(to + row * width + c, load(from + c, n), n, true);
      });
    }
  };
  // Threads share out the columns, since two entries may name one row.
  parallel_ranges(width, round_up(task_elements / count + 1, 64), [&](int64_t begin, int64_t end) {
    with_type(dy.dtype, [&]<class T>(T) {
      add_columns(dy.as<T>() + begin, dtable.as<Real>() + begin, end - begin);
    });
  });
}

void Kernels::pool(const View& x, Pooling kind, int size, const View& y) {
  const Vec share = Real(1) / (size * size);
  with_type(x.dtype, [&]<class T>(T) {
    for_squares(y.shape, size, [&](int64_t start, int64_t result, int n) PPAP_INLINED {
      const T* square = x.as<T>() + start;
      if (kind == Pooling::maximum) {
        return store(y.as<T>() + result, square_maximum(square, y.shape, size, n), n);
      }
      Vec sum = 0;
      for_pixels(y.shape, size, [&](int64_t at) PPAP_INLINED { sum = sum + load(square + at, n); });
      store(y.as<T>() + result, sum * share, n);
    });
  });
}

void Kernels::pool_grad(const View& x, const View& dy, Pooling kind, int size, const Target& dx) {
  const Vec share = Real(1) / (size * size);
  with_type(dy.dtype, [&]<class T>(T) {
    for_squares(dy.shape, size, [&](int64_t start, int64_t result, int n) PPAP_INLINED {
      Vec gradient = load(dy.as<T>() + result, n);
      T* square = dx.as<T>() + start;
      if (kind == Pooling::average) {
        return for_pixels(dy.shape, size, [&](int64_t at) PPAP_INLINED {
          store_or_add(square + at, gradient * share, n, dx.add);
        });
      }
      const Vec best = square_maximum(x.as<T>() + start, dy.shape, size, n);
      for_pixels(dy.shape, size, [&](int64_t at) PPAP_INLINED {
        const Ints is_best = load(x.as<T>() + start + at, n) == best;
        store_or_add(square + at, select(is_best, gradient, 0), n, dx.add);
        gradient = select(is_best, 0, gradient);
      });
    });
  });
}

}  // namespace ppap::cpu::PPAP_BUILD
