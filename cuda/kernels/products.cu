// What surrounds the libraries' products: epilogues, and a plain product for when they have none.
#include "cuda/kernels/column_sums.cuh"

namespace ppap::cuda {
namespace {

/// The scale of each row of [rows, ...], or 1.
struct RowScale {
  RowScale(const View& scales, int64_t rows)
      : scales(scales.as<float>()), rows_each(scales ? rows / scales.size() : 1) {}
  PPAP_DEVICE float operator[](int64_t row) const { return scales ? scales[row / rows_each] : 1; }

  const float* scales;
  int64_t rows_each;
};

template <class P>
void finish_product(P, const View& z_view, const Matmul& args) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *z = z_view.as<T>(), *addend = args.addend.as<T>();
  T* out = args.out.as<T>();
  const float* bias = args.bias.as<float>();
  T* biased = bias ? args.preactivation.as<T>() : nullptr;
  const int64_t width = args.out.shape[-1];
  const RowScale scale(args.row_scale, args.out.size() / width);
  const int function = args.activation.index;
  for_each(args.out.size() / W, [=] __device__(int64_t pack) {
    const int64_t at = pack * W, row = at / width;
    Pack<W> x = load<W>(z + at);
    const Pack<W> extra = load_optional<W>(addend, at);
    const Pack<W> offset = load_optional<W>(bias, at - row * width);
    const float factor = scale[row];
    PPAP_EACH(i, W) x[i] += offset[i];
    if (biased) store(biased + at, x);
    evaluate<math::Part::value, false, T>(math::Functions{}, function, x, x, x);
    PPAP_EACH(i, W) x[i] = x[i] * factor + extra[i];
    store(out + at, x);
  });
}

/// Writes dz as it sums it, so the bias gradient costs no pass of its own.
template <class P>
void unfinish_product(P, const EpilogueGrad& args) {
  using T = typename P::T;
  constexpr int W = P::W;
  const T *dy = args.dy.as<T>(), *z = args.preactivation.as<T>();
  T* dz = args.dz.as<T>();
  const int64_t rows = args.dy.shape[0], width = args.dy.shape[1];
  const RowScale scale(args.row_scale, rows);
  const int function = args.activation.index;
  const Reals dbias = args.dbias;
  const auto terms = [=] __device__(int64_t row, int64_t column) {
    const int64_t at = row * width + column;
    Pack<W> g = load<W>(dy + at), x = load_optional<W>(z, at);
    const float factor = scale[row];
    PPAP_EACH(i, W) g[i] *= factor;
    evaluate<math::Part::grad_a, false, T>(math::Functions{}, function, x, g, g);
    if (dz) store(dz + at, x);
    return Terms<1, W>{{x}};
  };
  const auto finish = [=] __device__(int64_t, int64_t column, Totals<1> total) {
    if (dbias) dbias.put(column, total.of[0]);
  };
  sum_columns<1, W>(1, rows, width, terms, finish);
}

struct Sizes {
  int64_t batch, m, n, k;
};

/// `put(batch, m, n, sum over k of a(batch, m, k) b(batch, k, n))`, a 16 x 16 tile to a block.
template <class A, class B, class Put>
void tiled_product(Sizes sizes, const A& a, const B& b, const Put& put) {
  constexpr int side = 16;
  const int64_t down = pieces(sizes.m, side), across = pieces(sizes.n, side);
  for_each<side * side>(
      sizes.batch * down * across,
      [=] __device__(int64_t tile) {
        const int x = threadIdx.x % side, y = threadIdx.x / side;
        const int64_t batch = tile / across / down;
        const int64_t m = tile / across % down * side + y, n = tile % across * side + x;
        float *left = static_cast<float*>(shared_memory()), *right = left + side * side;
        float total = 0;
        for (int64_t k = 0; k < sizes.k; k += side) {
          left[threadIdx.x] = m < sizes.m && k + x < sizes.k ? a(batch, m, k + x) : 0;
          right[threadIdx.x] = n < sizes.n && k + y < sizes.k ? b(batch, k + y, n) : 0;
          __syncthreads();
          float sum = 0;
          PPAP_EACH(i, side) sum += left[y * side + i] * right[i * side + x];
          total += sum;
          __syncthreads();
        }
        if (m < sizes.m && n < sizes.n) put(batch, m, n, total);
      },
      2 * side * side * sizeof(float));
}

struct StridedMatrix {
  explicit StridedMatrix(const View& x)
      : values(x),
        batch_stride(x.shape.rank() == 3 ? x.strides[0] : 0),
        row_stride(x.strides[-2]),
        column_stride(x.strides[-1]) {}
  PPAP_DEVICE float operator()(int64_t batch, int64_t row, int64_t column) const {
    return values[batch * batch_stride + row * row_stride + column * column_stride];
  }

  Reals values;
  int64_t batch_stride, row_stride, column_stride;
};

/// An image [B, H, W, C] as a matrix with a row for each pixel of the convolution's other image,
/// and a column for each tap [kh, kw, C].
struct Taps {
  Taps(const View& image, const Shape& other, const Convolution& c, bool backwards)
      : values(image),
        height(image.shape[1]),
        width(image.shape[2]),
        channels(image.shape[3]),
        other_height(other[1]),
        other_width(other[2]),
        filter_width(c.filters.shape[2]),
        window(c.window),
        backwards(backwards) {}

  /// The image's row or column that `tap` joins to the other's `place`; negative if there is none.
  PPAP_DEVICE int reach(int place, int tap) const {
    if (!backwards) return place * window.stride - window.padding + tap;
    const int spread = place + window.padding - tap;
    return spread % window.stride == 0 ? spread / window.stride : -1;
  }
  PPAP_DEVICE float operator()(int64_t, int64_t pixel, int64_t column) const {
    const int tap = int(column) / channels;
    const int64_t line = pixel / other_width, sample = line / other_height;
    const int y = reach(line % other_height, tap / filter_width);
    const int x = reach(pixel % other_width, tap % filter_width);
    if (y < 0 || y >= height || x < 0 || x >= width) return 0;
    return values[((sample * height + y) * width + x) * channels + int(column) % channels];
  }

  Reals values;
  int height, width, channels, other_height, other_width, filter_width;
  Window window;
  bool backwards;
};

struct PutDense {
  Reals out, bias, addend;
  Sizes sizes;
  PPAP_DEVICE void operator()(int64_t batch, int64_t m, int64_t n, float sum) const {
    const int64_t at = (batch * sizes.m + m) * sizes.n + n;
    out.put(at, sum + (bias ? bias[n] : 0) + (addend ? addend[at] : 0));
  }
};

template <class A, class B>
void product_into(const View& out, Sizes sizes, const A& a, const B& b) {
  tiled_product(sizes, a, b, PutDense{out, View{}, View{}, sizes});
}

}  // namespace

void apply_epilogue(const View& z, const Matmul& args) {
  with_packs(z.dtype, z.shape[-1], {&z, &args.out, &args.bias, &args.addend},
             [&](auto p) { finish_product(p, z, args); });
}

void CudaBackend::epilogue_grad(const EpilogueGrad& args) {
  const Marker marker;
  with_packs(args.dy.dtype, args.dy.shape[1], {&args.dy, &args.preactivation, &args.dz},
             [&](auto p) { unfinish_product(p, args); });
}

void plain_multiply(const Product& p) {
  const Shape& out = p.out.shape;
  const Sizes sizes{out.rank() == 3 ? out[0] : 1, out[-2], out[-1], p.a.shape[-1]};
  tiled_product(sizes, StridedMatrix(p.a), StridedMatrix(p.b),
                PutDense{p.out, p.bias, p.addend, sizes});
}

void plain_convolve(const Convolution& c) {
  const int64_t outputs = c.filters.shape[0], inputs = c.filters.shape[3];
  const int64_t pixels = c.y.size() / outputs, taps = c.filters.size() / outputs;
  const Taps x(c.x, c.y.shape, c, false);
  if (c.result == Convolution::Result::y) {
    const StridedMatrix filters(c.filters.reshaped({outputs, taps}).transposed());
    product_into(c.y, {1, pixels, outputs, taps}, x, filters);
  } else if (c.result == Convolution::Result::filters) {
    product_into(c.filters, {1, outputs, taps, pixels}, StridedMatrix(c.y.rows().transposed()), x);
  } else {
    const Reals values = c.filters;
    const auto filters = [=] __device__(int64_t, int64_t k, int64_t input) {  // k is [kh, kw, out]
      return values[k % outputs * taps + k / outputs * inputs + input];
    };
    product_into(c.x, {1, c.x.size() / inputs, inputs, c.filters.size() / inputs},
                 Taps(c.y, c.x.shape, c, true), filters);
  }
}

}  // namespace ppap::cuda
