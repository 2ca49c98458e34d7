// Matrix products of views, and the way back through their epilogue.
#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

char* entry_of(const View& view, int64_t index) {
  if (!view || view.shape.rank() == 2) return view.as<char>();
  return view.as<char>() + index * view.strides[0] * size_of(view.dtype);
}

Matrix matrix_of(const View& view, int64_t index) {
  const bool transposed = view.strides[-1] != 1 && view.shape[-1] != 1;
  return {entry_of(view, index), view.strides[transposed ? -1 : -2], transposed};
}

template <class T>
void epilogue_grad_rows(const EpilogueGrad& args, int64_t begin, int64_t end, Real* sums) {
  constexpr int64_t chunk = 1024;
  alignas(64) Real dz[chunk], z[chunk];
  const int64_t width = args.dy.shape[1];
  const int64_t rows_per_scale = args.row_scale ? args.dy.shape[0] / args.row_scale.size() : 1;
  for (int64_t row = begin; row < end; ++row) {
    const Vec scale = args.row_scale ? args.row_scale.as<Real>()[row / rows_per_scale] : 1;
    for (int64_t column = 0; column < width; column += chunk) {
      const int64_t count = min(chunk, width - column), at = row * width + column;
      const T *dy = args.dy.as<T>() + at, *saved = args.preactivation.as<T>();
      for_lanes(count, [&](int64_t i, int n) PPAP_INLINED {
        store(dz + i, load(dy + i, n) * scale);
        if (saved) store(z + i, load(saved + at + i, n));
      });
      if (saved) evaluate(args.activation, math::Part::grad_a, z, nullptr, dz, dz, count);
      for_lanes(count, [&, to = args.dz.as<T>()](int64_t i, int n) PPAP_INLINED {
        if (to) store(to + at + i, load(dz + i), n);
        store_or_add(sums + column + i, load(dz + i), n, true);
      });
    }
  }
}

}  // namespace

void Kernels::matmul(const Matmul& args) {
  const int64_t m = args.a.shape[-2], k = args.a.shape[-1], n = args.b.shape[-1];
  const auto multiply = [&](int64_t index) {
    const Product product{args.a.dtype,
                          m,
                          n,
                          k,
                          matrix_of(args.a, index),
                          matrix_of(args.b, index),
                          Output{.data = entry_of(args.out, index),
                                 .dtype = args.out.dtype,
                                 .stride = n,
                                 .addend = entry_of(args.addend, index),
                                 .bias = args.bias.as<Real>(),
                                 .activation = args.activation,
                                 .preactivation = args.preactivation.data,
                                 .row_scale = args.row_scale.as<Real>(),
                                 .rows_per_scale = args.row_scale ? m / args.row_scale.size() : 1},
                          args.prepared_b};
    const bool suits_int8 = !product.a.transposed && product.b.transposed && k <= 65536;
    args.int8&& args.prepared_b&& suits_int8 ? gemm_int8(product) : gemm(product);
  };
  const int64_t batch = args.out.shape.rank() == 3 ? args.out.shape[0] : 1;
  const bool each_uses_all_threads = batch < 2 * thread_count() && m * n * k > (1 << 22);
  parallel_ranges(batch, each_uses_all_threads ? batch : (1 << 18) / (m * n * k),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t index = begin; index < end; ++index) multiply(index);
                  });
}

void Kernels::epilogue_grad(const EpilogueGrad& args) {
  const int64_t width = args.dy.shape[1];
  const ColumnSums sums(args.dy.shape[0], width, width, [&](int64_t begin, int64_t end, Real* to) {
    with_type(args.dy.dtype, [&]<class T>(T) { epilogue_grad_rows<T>(args, begin, end, to); });
  });
  sums.write(0, args.dbias);
}

}  // namespace ppap::cpu::PPAP_BUILD
