// Softmax, and attention. Each head is one task, whose scores stay in that core's cache.
#include "tensor/cpu/gemm.h"

namespace ppap::cpu::PPAP_BUILD {
namespace {

constexpr Real infinity = __builtin_inf();
constexpr int64_t strip_queries = 288;  // at most, so that long sequences fit the cache too

template <class T>
PPAP_INLINE Real row_maximum(const T* x, int64_t count) {
  Vec best = -infinity;
  for_lanes(count, [&](int64_t i, int n)
                       PPAP_INLINED { best = max(first(n, load(x + i, n), -infinity), best); });
  return largest(best);
}

/// Returns the sum of exp(x scale + shift), and writes the terms to `y` unless that is null.
template <class T, class Out>
PPAP_INLINE Real exponentiate(const T* x, int64_t count, Real scale, Real shift, Out* y) {
  Vec sum = 0;
  for_lanes(count, [&](int64_t i, int n) PPAP_INLINED {
    const Vec term = first(n, exp(load(x + i, n) * scale + shift), 0);
    if (y) store(y + i, term, n);
    sum = sum + term;
  });
  return total(sum);
}

template <class Row>
void for_rows(const View& x, const Row& row) {
  with_type(x.dtype, [&]<class T>(T type) {
    parallel_ranges(x.shape[0], task_elements / 4 / x.shape[1], [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) row(type, r * x.shape[1]);
    });
  });
}

/// One batch entry and head.
template <class T>
struct Head {
  const AttentionArgs& args;
  int64_t index;
  int64_t queries = args.q.shape[1], keys = args.k.shape[1], size = args.q.shape[3];
  int64_t stride = round_up(keys + 1, lanes);  // of scores and weights
  Real scale = 1 / __builtin_sqrt(size);
  Real* log_sums = args.log_sums.as<Real>() + index * queries;

  T* row(const View& view, int64_t token) const {
    const int64_t heads = view.shape[2];
    return view.as<T>() + index / heads * view.strides[0] + token * view.strides[1] +
           index % heads * view.strides[2];
  }
  int64_t visible(int64_t query) const { return args.causal ? query + 1 : keys; }

  /// scores [count, keys] = a[first...] b^T
  void score(const View& a, int64_t first, int64_t count, const View& b, Real* scores) const {
    gemm({a.dtype, count, keys, size, Matrix{row(a, first), a.strides[1]},
          Matrix{row(b, 0), b.strides[1], true}, Output{scores, real_dtype, stride}});
  }
  /// out[first...] = weights [count, keys] b
  void mix(const T* weights, int64_t first, int64_t count, const View& b, const View& out,
           const Real* row_scale = nullptr) const {
    gemm({b.dtype, count, size, keys,
          Matrix{.data = weights, .stride = stride, .zero_padded = true},
          Matrix{row(b, 0), b.strides[1]},
          Output{.data = row(out, first),
                 .dtype = out.dtype,
                 .stride = out.strides[1],
                 .row_scale = row_scale}});
  }
  /// out = weights^T b
  void mix_back(const T* weights, const View& b, const View& out) const {
    gemm({b.dtype, keys, size, queries, Matrix{weights, stride, true},
          Matrix{row(b, 0), b.strides[1]}, Output{row(out, 0), out.dtype, out.strides[1]}});
  }
  /// Writes exp(scores scale + shift) for the visible keys, then zeros. Returns the sum.
  PPAP_INLINE Real weigh(const Real* scores, int64_t query, Real shift, T* weights) const {
    const int64_t count = visible(query);
    for (int64_t i = count / lanes * lanes; i < stride; i += lanes) store(weights + i, 0);
    return exponentiate(scores, count, scale, shift, weights);
  }

  void forward() const {
    const int64_t strip = ceil_div(queries, ceil_div(queries, strip_queries));
    auto* scores = static_cast<Real*>(scratch(Scratch::scores, strip * stride * sizeof(Real)));
    auto* weights = static_cast<T*>(scratch(Scratch::weights, strip * stride * sizeof(T)));
    for (int64_t first = 0; first < queries; first += strip) {
      const int64_t count = min(strip, queries - first);
      score(args.q, first, count, args.k, scores);
      Real peaks[strip_queries], sums[strip_queries];
      for (int64_t r = 0; r < count; ++r) {
        peaks[r] = scale * row_maximum(scores + r * stride, visible(first + r));
      }
      for (int64_t r = 0; r < count; ++r) {
        sums[r] = weigh(scores + r * stride, first + r, -peaks[r], weights + r * stride);
      }
      for (int64_t r = 0; r < count; ++r) {
        log_sums[first + r] = peaks[r] + __builtin_log(sums[r]);
        sums[r] = 1 / sums[r];
      }
      mix(weights, first, count, args.v, args.out, sums);
    }
  }

  // With weights P: dv = P^T dout; dS = P * (dout v^T - sum(dout * out)) * scale; dq = dS k;
  // dk = dS^T q.
  void backward(const View& dout, const View& dq, const View& dk, const View& dv) const {
    auto* scores = static_cast<Real*>(scratch(Scratch::scores, queries * stride * sizeof(Real)));
    auto* weights = static_cast<T*>(scratch(Scratch::weights, queries * stride * sizeof(T)));
    score(args.q, 0, queries, args.k, scores);
    for (int64_t r = 0; r < queries; ++r) {
      weigh(scores + r * stride, r, -log_sums[r], weights + r * stride);
    }
    mix_back(weights, dout, dv);
    score(dout, 0, queries, args.v, scores);
    const T *outs = row(args.out, 0), *douts = row(dout, 0);
    for (int64_t r = 0; r < queries; ++r) {
      Vec products = 0;
      for_lanes(size, [&](int64_t i, int n) PPAP_INLINED {
        products = products + load(outs + r * args.out.strides[1] + i, n) *
                                  load(douts + r * dout.strides[1] + i, n);
      });
      const Vec expected = total(products), factor = scale;
      for_lanes(visible(r), [=, p = weights + r * stride, dp = scores + r * stride](
                                int64_t i, int n) PPAP_INLINED {
        store(p + i, load(p + i, n) * (load(dp + i, n) - expected) * factor, n);
      });
    }
    mix(weights, 0, queries, args.k, dq);
    mix_back(weights, args.q, dk);
  }
};

template <class Work>
void for_heads(const AttentionArgs& args, const Work& work) {
  with_type(args.q.dtype, [&]<class T>(T) {
    parallel_for(args.q.shape[0] * args.q.shape[2],
                 [&](int64_t index) { work(Head<T>{args, index}); });
  });
}

}  // namespace

void Kernels::softmax(const View& x, bool logarithm, const View& y) {
  const int64_t width = x.shape[1];
  for_rows(x, [&]<class T>(T, int64_t start) {
    const T* from = x.as<T>() + start;
    const Real peak = row_maximum(from, width);
    const Real sum = exponentiate<T, T>(from, width, 1, -peak, nullptr);
    const Real log_sum = __builtin_log(sum);
    for_lanes(width, [&](int64_t i, int n) PPAP_INLINED {
      const Vec below = load(from + i, n) - peak;
      store(y.as<T>() + start + i, logarithm ? below - log_sum : exp(below) / sum, n);
    });
  });
}

// dx = y * (dy - sum(dy * y)); for the logarithm, dx = dy - exp(y) * sum(dy).
void Kernels::softmax_grad(const View& y, const View& dy, bool logarithm, const View& dx) {
  const int64_t width = y.shape[1];
  for_rows(y, [&]<class T>(T, int64_t start) {
    const T *value = y.as<T>() + start, *gradient = dy.as<T>() + start;
    Vec terms = 0;
    for_lanes(width, [&](int64_t i, int n) PPAP_INLINED {
      terms = terms + load(gradient + i, n) * (logarithm ? Vec(1) : load(value + i, n));
    });
    const Vec sum = total(terms);
    for_lanes(width, [&](int64_t i, int n) PPAP_INLINED {
      const Vec v = load(value + i, n), g = load(gradient + i, n);
      store(dx.as<T>() + start + i, logarithm ? g - exp(v) * sum : v * (g - sum), n);
    });
  });
}

void Kernels::attention(const AttentionArgs& args) {
  for_heads(args, [](const auto& head) { head.forward(); });
}

void Kernels::attention_grad(const AttentionArgs& args, const View& dout, const View& dq,
                             const View& dk, const View& dv) {
  for_heads(args, [&](const auto& head) { head.backward(dout, dq, dk, dv); });
}

}  // namespace ppap::cpu::PPAP_BUILD
