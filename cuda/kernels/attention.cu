// Attention without tensor cores, for f32 and for any head size or alignment. A warp makes one row
// of a result, and works out each weight when it is needed.
//
// With p = softmax(scale q k^T): out = p v; dv = p^T dout; ds = scale p (dout v^T - out . dout);
// dq = ds k; dk = ds^T q.
#include "cuda/kernels/attention.cuh"

namespace ppap::cuda {
namespace {

constexpr size_t shared_bytes = block_size * sizeof(float);

template <class T>
PPAP_DEVICE float dot(const T* a, const T* b, int depth) {
  float sum = 0;
  for (int d = 0; d < depth; ++d) sum += float(a[d]) * float(b[d]);
  return sum;
}

/// out = the sum of weight(i) rows[i] over i in [begin, end). Lanes take turns at the weights, and
/// then share out the columns.
template <class T, class Weight>
PPAP_DEVICE void mix(T* out, Rows<T> rows, int begin, int end, int depth, const Weight& weight) {
  constexpr int held = 4;
  float* weights = static_cast<float*>(shared_memory()) + threadIdx.x / warp_size * warp_size;
  for (int base = 0; base < depth; base += held * warp_size) {
    float sums[held] = {};
    for (int start = begin; start < end; start += warp_size) {
      const int count = min(warp_size, end - start);
      if (lane() < count) weights[lane()] = weight(start + lane());
      __syncwarp();
      PPAP_EACH(slot, held) {
        const int d = base + slot * warp_size + lane();
        for (int i = 0; i < count && d < depth; ++i) sums[slot] += weights[i] * rows[start + i][d];
      }
      __syncwarp();
    }
    PPAP_EACH(slot, held) {
      const int d = base + slot * warp_size + lane();
      if (d < depth) out[d] = T(sums[slot]);
    }
  }
}

/// One head's scores, weights and their gradients.
template <class T>
struct Scores {
  PPAP_DEVICE Scores(const Attention<T>& a, int head)
      : a(a), q(a.q[head]), k(a.k[head]), head(head), first(int64_t{head} * a.queries) {}

  // Rounded here, and not fused into a later subtraction, so that both passes get the same bits.
  PPAP_DEVICE float score(int i, int j) const {
    return __fmul_rn(a.scale, dot(q[i], k[j], a.depth));
  }
  PPAP_DEVICE float weight(int i, int j) const { return expf(score(i, j) - a.log_sums[first + i]); }
  PPAP_DEVICE float weight_grad(int i, int j) const {
    return dot(a.dout[head][i], a.v[head][j], a.depth);
  }
  PPAP_DEVICE float score_grad(int i, int j, float delta) const {
    return a.scale * weight(i, j) * (weight_grad(i, j) - delta);
  }

  const Attention<T>& a;
  Rows<T> q, k;
  int head;
  int64_t first;
};

template <class T>
void forward(const Attention<T> a) {
  const auto body = [=] __device__(int64_t row) {
    const int head = row / a.queries, i = row % a.queries, seen = a.causal ? i + 1 : a.keys;
    const Scores<T> scores(a, head);
    float most = -FLT_MAX, sum = 0;
    for (int j = lane(); j < seen; j += warp_size) {
      const float score = scores.score(i, j), higher = fmaxf(most, score);
      sum = sum * expf(most - higher) + expf(score - higher);
      most = higher;
    }
    const float top = warp_max(most), total = warp_sum(sum * expf(most - top));
    if (lane() == 0) a.log_sums[row] = top + logf(total);
    mix(a.out[head][i], a.v[head], 0, seen, a.depth,
        [&](int j) { return expf(scores.score(i, j) - top) / total; });
  };
  for_each<warp_size>(int64_t{a.all_heads} * a.queries, body, shared_bytes);
}

template <class T>
void backward(const Attention<T> a) {
  const auto by_query = [=] __device__(int64_t row) {
    const int head = row / a.queries, i = row % a.queries;
    const Scores<T> scores(a, head);
    const float delta = dot(a.dout[head][i], a.out[head][i], a.depth);
    if (lane() == 0) a.deltas[row] = delta;
    mix(a.dq[head][i], scores.k, 0, a.causal ? i + 1 : a.keys, a.depth,
        [&](int j) { return scores.score_grad(i, j, delta); });
  };
  const auto by_key = [=] __device__(int64_t row) {
    const int head = row / a.keys, j = row % a.keys, begin = a.causal ? j : 0;
    const Scores<T> scores(a, head);
    mix(a.dv[head][j], a.dout[head], begin, a.queries, a.depth,
        [&](int i) { return scores.weight(i, j); });
    mix(a.dk[head][j], scores.q, begin, a.queries, a.depth,
        [&](int i) { return scores.score_grad(i, j, a.deltas[scores.first + i]); });
  };
  for_each<warp_size>(int64_t{a.all_heads} * a.queries, by_query, shared_bytes);
  for_each<warp_size>(int64_t{a.all_heads} * a.keys, by_key, shared_bytes);
}

}  // namespace

void plain_attention(const AttentionArgs& args) {
  if (args.q.dtype == DType::bf16)
    forward(Attention<Bf16>(args));
  else
    forward(Attention<float>(args));
}

void plain_attention_grad(const AttentionArgs& args, const AttentionGrads& grads) {
  if (args.q.dtype == DType::bf16)
    backward(Attention<Bf16>(args, grads));
  else
    backward(Attention<float>(args, grads));
}

}  // namespace ppap::cuda
