// Kernels that treat each element alone. `map` reads any type and layout into small buffers, so
// that each function is compiled once and not for every mix of types.
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/runs.h"
#include "tensor/philox.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

using math::Part;

constexpr int64_t chunk = 1024;
struct alignas(64) Buffer {
  Real values[chunk + lanes];  // a run may end with a whole vector
};

template <class F, Part part>
void evaluate_all(const Real* a, const Real* b, const Real* dy, Real* out, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes) {
    store(out + i, math::evaluate<F, part>(load(a + i), math::is_binary<F> ? load(b + i) : Vec(0),
                                           part == Part::value ? Vec(0) : load(dy + i)));
  }
}

template <class T>
constexpr bool has_vectors =
    std::is_same_v<T, Real> || (std::is_same_v<T, Bf16> && sizeof(Real) == 4);

template <class T>
void read_as(const View& view, int64_t begin, int64_t count, Real* values) {
  const T* data = view.as<T>();
  const int64_t stride = view.strides[-1];
  for_runs(view, begin, count, [=](int64_t offset, int64_t at, int64_t length) PPAP_INLINED {
    const T* from = data + offset;
    Real* to = values + at;
    if (stride == 0) {
      for (int64_t i = 0; i < length; i += lanes) store(to + i, static_cast<Real>(*from));
    } else if (stride != 1) {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
    } else if constexpr (has_vectors<T>) {
      for_lanes(length, [=](int64_t i, int n) PPAP_INLINED { store(to + i, load(from + i, n)); });
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i];
    }
  });
}

/// Elements [begin, begin + count), in place if they are already whole vectors of Real.
const Real* read(const Operand& operand, int64_t begin, int64_t count, Buffer& buffer) {
  if (!operand) return buffer.values;
  if (operand.dtype == real_dtype && operand.shape.rank() == 1 && operand.strides[0] == 1 &&
      count % lanes == 0) {
    return operand.as<Real>() + begin;
  }
  switch (operand.dtype) {
    case DType::f32: read_as<float>(operand, begin, count, buffer.values); break;
    case DType::bf16: read_as<Bf16>(operand, begin, count, buffer.values); break;
    case DType::f64: read_as<double>(operand, begin, count, buffer.values); break;
    case DType::u8: read_as<uint8_t>(operand, begin, count, buffer.values); break;
    default: read_as<int32_t>(operand, begin, count, buffer.values);
  }
  return buffer.values;
}

/// Reading, computing and writing a chunk take turns, so the next one's memory is asked for first.
PPAP_INLINE void prefetch(const View& view, int64_t begin, int64_t count) {
  if (!view || view.shape.rank() != 1 || view.strides[0] != 1) return;
  const int64_t element = size_of(view.dtype);
  for (int64_t byte = 0; byte < count * element; byte += 64) {
    __builtin_prefetch(view.as<char>() + begin * element + byte);
  }
}

template <class T>
void write_as(const Target& out, int64_t begin, int64_t count, const Real* values) {
  T* data = out.as<T>();
  const int64_t stride = out.strides[-1];
  const bool add = out.add;
  for_runs(out, begin, count, [=](int64_t offset, int64_t at, int64_t length) PPAP_INLINED {
    if constexpr (has_vectors<T>) {
      if (stride == 1) {
        return for_lanes(length, [=](int64_t i, int n) PPAP_INLINED {
          store_or_add(data + offset + i, load(values + at + i, n), n, add);
        });
      }
    }
    for (int64_t i = 0; i < length; ++i) {
      T& element = data[offset + i * stride];
      element = static_cast<T>(add ? values[at + i] + element : values[at + i]);
    }
  });
}

}  // namespace

Backend& kernels() {
  static Kernels* const instance = new Kernels;  // never destroyed, like the runtime
  return *instance;
}

void evaluate(math::Function function, Part part, const Real* a, const Real* b, const Real* dy,
              Real* out, int64_t count) {
  math::Functions::visit(function.index, [=]<class F>(F) {
    if (part == Part::value) return evaluate_all<F, Part::value>(a, b, dy, out, count);
    if constexpr (math::is_binary<F>) {
      if (part == Part::grad_b) return evaluate_all<F, Part::grad_b>(a, b, dy, out, count);
    }
    evaluate_all<F, Part::grad_a>(a, b, dy, out, count);
  });
}

void Kernels::map(const Map& args) {
  Operand inputs[] = {args.a, args.b, args.dy};
  Target out = args.out;
  for (Operand& input : inputs) merge_axes_of(input);
  merge_axes_of(out);
  const bool is_copy = args.function == math::Function{} && args.part == Part::value;
  parallel_ranges(out.size(), task_elements, [&](int64_t begin, int64_t end) {
    Buffer buffers[3], result;
    for (int k = 0; k < 3; ++k) {
      // Constants, and defined values for the lanes past a short tensor's end.
      for (int64_t i = 0; i < min(chunk, end - begin); i += lanes) {
        store(buffers[k].values + i, static_cast<Real>(inputs[k].constant));
      }
    }
    for (; begin < end; begin += chunk) {
      const int64_t count = min(chunk, end - begin);
      const View* const views[] = {inputs, inputs + 1, inputs + 2, &out};
      for (const View* view : views)
        prefetch(*view, begin + count, min(chunk, end - begin - count));
      const Real* values = read(inputs[0], begin, count, buffers[0]);
      if (!is_copy) {
        evaluate(args.function, args.part, values, read(inputs[1], begin, count, buffers[1]),
                 read(inputs[2], begin, count, buffers[2]), result.values, count);
        values = result.values;
      }
      switch (out.dtype) {
        case DType::bf16: write_as<Bf16>(out, begin, count, values); break;
        case DType::f32: write_as<float>(out, begin, count, values); break;
        default: write_as<double>(out, begin, count, values);
      }
    }
  });
}

void Kernels::copy(const View& from, const View& to) {
  const auto fits = [](DType dtype) { return dtype == real_dtype || dtype == DType::bf16; };
  if (fits(to.dtype) && (fits(from.dtype) || from.dtype == DType::u8)) {
    return map({.a = from, .out = to});
  }
  convert(from, to);
}

void Kernels::iota(const View& out) {
  for (int64_t i = 0, count = out.size(); i < count; ++i) out.as<Real>()[i] = i;
}

void Kernels::random(const RandomFill& args) {
  const int64_t length = args.out.shape[1], groups = ceil_div(length, 4);
  const int64_t step = *args.step.as<int64_t>();
  parallel_ranges(args.out.shape[0] * groups, 512, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / groups, group = i % groups;
      const Philox draw(args.seed, group, args.first_sample + row, args.stream, step);
      double values[4];
      if (args.kind == RandomFill::Kind::normal) {
        draw.normals(0, values[0], values[1]);
        draw.normals(2, values[2], values[3]);
      } else {
        for (int k = 0; k < 4; ++k) values[k] = draw.uniform(k);
      }
      Real* to = args.out.as<Real>() + row * length + 4 * group;
      for (int k = 0; k < min(4, length - 4 * group); ++k) to[k] = values[k];
    }
  });
}

void Kernels::update(const Update& args) {
  const double norm = __builtin_sqrt(*args.squared_norm.as<Real>());
  if (!__builtin_isfinite(norm)) return;
  const Vec clip = static_cast<Real>(norm > args.max_norm ? args.max_norm / norm : 1);
  const double* schedule = args.schedule.as<double>();
  parallel_for(args.runs.shape[0], [&](int64_t index) {
    const WeightRun run = args.runs.as<WeightRun>()[index];
    const math::UpdateRule<Vec> rule{Vec(schedule[0] * run.rate_factor),
                                     Vec(run.decay),
                                     Vec(args.beta1),
                                     Vec(args.beta2),
                                     Vec(args.epsilon),
                                     Vec(schedule[1]),
                                     Vec(schedule[2])};
    auto* master = static_cast<Real*>(run.master);
    const Real* gradients = args.gradients.as<Real>() + run.offset;
    Real* first = args.first.as<Real>() + run.offset;
    Real* second = args.second ? args.second.as<Real>() + run.offset : nullptr;
    for_lanes(run.size, [=](int64_t i, int n) PPAP_INLINED {
      Vec weight = load(master + i, n), mean = load(first + i, n);
      const Vec gradient = load(gradients + i, n) * clip;
      if (second) {
        Vec square = load(second + i, n);
        weight = rule.adamw(weight, gradient, mean, square);
        store(second + i, square, n);
      } else {
        weight = rule.sgd(weight, gradient, mean);
      }
      store(first + i, mean, n);
      store(master + i, weight, n);
#ifndef PPAP_F64
      if (run.working) store(run.working + i, weight, n);
#endif
    });
  });
}

}  // namespace ppap::cpu::PPAP_BUILD
