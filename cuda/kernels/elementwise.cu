// Kernels in which each thread works alone: copies, maps, noise and the optimiser.
#include <cuda_fp16.h>

#include "cuda/kernels/common.cuh"
#include "tensor/philox.h"

namespace ppap::cuda {
namespace {

/// Row-major order over N views of one shape. Axes are listed from the innermost.
template <int N>
struct Walk {
  explicit Walk(View* const (&views)[N]) {
    merge_axes(views);
    rank = views[0]->shape.rank();
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = views[0]->shape[-1 - axis];
      for (int n = 0; n < N; ++n) strides[n][axis] = *views[n] ? views[n]->strides[-1 - axis] : 0;
    }
  }
  PPAP_DEVICE void locate(uint64_t index, int64_t (&offsets)[N]) const {
    PPAP_EACH(n, N) offsets[n] = 0;
    PPAP_EACH(axis, Shape::max_rank) {
      if (axis >= rank) break;
      const uint64_t outer = axis + 1 < rank ? index / sizes[axis] : 0;
      PPAP_EACH(n, N) offsets[n] += (index - outer * sizes[axis]) * strides[n][axis];
      index = outer;
    }
  }

  int rank;
  uint64_t sizes[Shape::max_rank] = {};
  int64_t strides[N][Shape::max_rank] = {};
};

template <class Number>
PPAP_DEVICE Number read_as(const void* data, DType type, int64_t i) {
  switch (type) {
    case DType::f32: return static_cast<const float*>(data)[i];
    case DType::bf16: return float(static_cast<const Bf16*>(data)[i]);
    case DType::f64: return static_cast<const double*>(data)[i];
    case DType::f16: return __half2float(static_cast<const __half*>(data)[i]);
    case DType::u8: return static_cast<const uint8_t*>(data)[i];
    case DType::i32: return static_cast<const int32_t*>(data)[i];
    default: return static_cast<const int64_t*>(data)[i];
  }
}

template <class Number>
PPAP_DEVICE void write_as(void* data, DType type, int64_t i, Number x) {
  switch (type) {
    case DType::f32: static_cast<float*>(data)[i] = x; break;
    case DType::bf16: static_cast<Bf16*>(data)[i] = Bf16(float(x)); break;
    case DType::f64: static_cast<double*>(data)[i] = x; break;
    case DType::f16: static_cast<__half*>(data)[i] = __float2half(float(x)); break;
    case DType::u8: static_cast<uint8_t*>(data)[i] = int64_t(x); break;
    case DType::i32: static_cast<int32_t*>(data)[i] = int64_t(x); break;
    default: static_cast<int64_t*>(data)[i] = x;
  }
}

/// Copies each element by way of a Number that holds it exactly.
template <class Number>
void convert(View from, View to) {
  const Walk<2> walk({&from, &to});
  const void* source = from.data;
  void* target = to.data;
  const DType source_type = from.dtype, target_type = to.dtype;
  for_each(to.size(), [=] __device__(int64_t i) {
    int64_t at[2];
    walk.locate(i, at);
    write_as(target, target_type, at[1], read_as<Number>(source, source_type, at[0]));
  });
}

/// One argument of a map, after its axes were merged.
struct Argument {
  Argument(const View& view, double constant)
      : data(view.data),
        type(view.dtype),
        repeats(view && view.strides[-1] == 0),
        constant(constant) {}

  template <int W>
  PPAP_DEVICE Pack<W> read(int64_t at) const {
    if (W > 1 && data && !repeats) {
      return type == DType::bf16 ? load<W>(static_cast<const Bf16*>(data) + at)
                                 : load<W>(static_cast<const float*>(data) + at);
    }
    const float value = data ? read_as<float>(data, type, at) : constant;
    Pack<W> x;
    PPAP_EACH(i, W) x[i] = value;
    return x;
  }

  void* data;
  DType type;
  bool repeats;
  float constant;
};

bool computes_in(DType type) { return type == DType::f32 || type == DType::bf16; }

/// True if the view's last axis can be read 8 elements at a time.
bool comes_in_packs(const View& x) {
  if (!x || x.strides[-1] == 0) return true;
  return computes_in(x.dtype) && x.strides[-1] == 1 && is_aligned(x.data) &&
         std::all_of(x.strides.begin(), x.strides.end() - 1, [](int64_t s) { return s % 8 == 0; });
}

template <int W>
void map_packs(const Map& args, const Walk<4>& walk) {
  const Argument a(args.a, args.a.constant), b(args.b, args.b.constant);
  const Argument dy(args.dy, args.dy.constant), out(args.out, 0);
  const math::Function f = args.function;
  const math::Part part = args.part;
  const bool add = args.out.add;
  for_each(args.out.size() / W, [=] __device__(int64_t pack) {
    using math::Part;
    int64_t at[4];
    walk.locate(pack * W, at);
    Pack<W> x = a.read<W>(at[1]);
    const Pack<W> y = b.read<W>(at[2]), gradient = dy.read<W>(at[3]);
    const math::Functions all;
    if (!f.binary && part == Part::value)
      evaluate<Part::value, false>(all, f.index, x, y, gradient);
    else if (!f.binary)
      evaluate<Part::grad_a, false>(all, f.index, x, y, gradient);
    else if (part == Part::value)
      evaluate<Part::value, true>(all, f.index, x, y, gradient);
    else if (part == Part::grad_a)
      evaluate<Part::grad_a, true>(all, f.index, x, y, gradient);
    else
      evaluate<Part::grad_b, true>(all, f.index, x, y, gradient);
    if (add) {
      const Pack<W> old = out.read<W>(at[0]);
      PPAP_EACH(i, W) x[i] += old[i];
    }
    if (out.type == DType::bf16)
      store(static_cast<Bf16*>(out.data) + at[0], x);
    else
      store(static_cast<float*>(out.data) + at[0], x);
  });
}

struct FlatState {
  const float* gradients;
  float *first, *second;
};

template <int W>
PPAP_DEVICE void update_weights(const WeightRun& run, int at, const FlatState& state,
                                const math::UpdateRule<Real>& rule, float clip) {
  float* master = static_cast<float*>(run.master) + at;
  const int64_t flat = run.offset + at;
  const Pack<W> gradient = load<W>(state.gradients + flat);
  Pack<W> weight = load<W>(master), first = load<W>(state.first + flat);
  Pack<W> second = load_optional<W>(state.second, flat);
  PPAP_EACH(i, W) {
    Real mean = first[i], square = second[i];
    weight[i] = (state.second ? rule.adamw(weight[i], gradient[i] * clip, mean, square)
                              : rule.sgd(weight[i], gradient[i] * clip, mean))
                    .value;
    first[i] = mean.value, second[i] = square.value;
  }
  store(master, weight);
  store(state.first + flat, first);
  if (state.second) store(state.second + flat, second);
  if (run.working) store(run.working + at, weight);
}

}  // namespace

void CudaBackend::copy(const View& from, const View& to) {
  const Marker marker;
  if (computes_in(to.dtype) && (computes_in(from.dtype) || from.dtype == DType::u8)) {
    return map({.a = from, .out = to});
  }
  // Bytes that are only moved, such as a batch of pictures, go 8 at a time.
  const int64_t bytes = to.size() * size_of(to.dtype);
  if (from.dtype == to.dtype && from.is_dense() && to.is_dense() && bytes % 8 == 0 &&
      is_aligned(from.data, 8) && is_aligned(to.data, 8)) {
    return convert<int64_t>(View::dense(from.data, DType::i64, {bytes / 8}),
                            View::dense(to.data, DType::i64, {bytes / 8}));
  }
  from.dtype == DType::i64 ? convert<int64_t>(from, to) : convert<double>(from, to);
}

void CudaBackend::map(const Map& given) {
  const Marker marker;
  require_computable(given.out.dtype);
  Map args = given;
  View* const views[] = {&args.out, &args.a, &args.b, &args.dy};
  const Walk<4> walk(views);
  const bool in_packs = walk.sizes[0] % 8 == 0 &&
                        std::all_of(views, views + 4, [](View* x) { return comes_in_packs(*x); });
  in_packs ? map_packs<8>(args, walk) : map_packs<1>(args, walk);
}

void CudaBackend::iota(const View& view) {
  const Marker marker;
  const Reals out = view;
  for_each(view.size(), [=] __device__(int64_t i) { out.put(i, i); });
}

void CudaBackend::random(const RandomFill& args) {
  const Marker marker;
  const Reals out = args.out;
  const int64_t width = args.out.shape[1], groups = pieces(width, 4), first = args.first_sample;
  const int64_t* step = args.step.as<int64_t>();
  const uint64_t seed = args.seed;
  const uint32_t sequence = args.stream;
  const bool normal = args.kind == RandomFill::Kind::normal;
  for_each(args.out.shape[0] * groups, [=] __device__(int64_t index) {
    const int64_t row = index / groups, group = index % groups;
    const Philox draw(seed, group, first + row, sequence, *step);
    PPAP_EACH(pair, 2) {
      double a = draw.uniform(2 * pair), b = draw.uniform(2 * pair + 1);
      if (normal) draw.normals(2 * pair, a, b);
      const int64_t column = 4 * group + 2 * pair;
      if (column < width) out.put(row * width + column, a);
      if (column + 1 < width) out.put(row * width + column + 1, b);
    }
  });
}

void CudaBackend::update(const Update& args) {
  const Marker marker;
  const WeightRun* runs = args.runs.as<WeightRun>();
  const FlatState state{args.gradients.as<float>(), args.first.as<float>(),
                        args.second.as<float>()};
  const double* schedule = args.schedule.as<double>();
  const float* squared_norm = args.squared_norm.as<float>();
  const float beta1 = args.beta1, beta2 = args.beta2, epsilon = args.epsilon, limit = args.max_norm;
  for_each<block_size>(args.runs.shape[0], [=] __device__(int64_t index) {
    const float norm = sqrtf(*squared_norm), clip = norm > limit ? limit / norm : 1;
    if (!(norm < INFINITY)) return;
    const WeightRun run = runs[index];
    const math::UpdateRule<Real> rule{float(schedule[0] * run.rate_factor),
                                      float(run.decay),
                                      beta1,
                                      beta2,
                                      epsilon,
                                      float(schedule[1]),
                                      float(schedule[2])};
    const bool aligned = reinterpret_cast<uintptr_t>(run.master) % 16 == 0 &&
                         reinterpret_cast<uintptr_t>(run.working) % 8 == 0;
    const int in_packs = aligned ? run.size / 4 * 4 : 0, thread = threadIdx.x;
    for (int at = 4 * thread; at < in_packs; at += 4 * block_size) {
      update_weights<4>(run, at, state, rule, clip);
    }
    for (int at = in_packs + thread; at < run.size; at += block_size) {
      update_weights<1>(run, at, state, rule, clip);
    }
  });
}

}  // namespace ppap::cuda
