// Attention's arguments, as both its plain and its flash kernels see them.
#pragma once

#include "cuda/kernels/common.cuh"

namespace ppap::cuda {

/// One head of one sample: a row of `depth` elements for each token.
template <class T>
struct Rows {
  T* first;
  int64_t stride;
  PPAP_DEVICE T* operator[](int token) const { return first + token * stride; }
};

/// A view [B, tokens, heads, depth].
template <class T>
struct Heads {
  Heads(const View& x)
      : data(x.as<T>()),
        sample_stride(x.strides[0]),
        token_stride(x.strides[1]),
        head_stride(x.strides[2]),
        heads(x.shape[2]) {}
  /// `head` counts on through the samples.
  PPAP_DEVICE Rows<T> operator[](int head) const {
    return {data + head / heads * sample_stride + head % heads * head_stride, token_stride};
  }

  T* data;
  int64_t sample_stride, token_stride, head_stride;
  int heads;
};

template <class T>
struct Attention {
  explicit Attention(const AttentionArgs& args, const AttentionGrads& grads = {})
      : q(args.q),
        k(args.k),
        v(args.v),
        out(args.out),
        dout(grads.dout),
        dq(grads.dq),
        dk(grads.dk),
        dv(grads.dv),
        log_sums(args.log_sums.as<float>()),
        deltas(grads.deltas.as<float>()),
        all_heads(args.q.shape[0] * args.q.shape[2]),
        queries(args.q.shape[1]),
        keys(args.k.shape[1]),
        depth(args.q.shape[3]),
        scale(1 / std::sqrt(double(depth))),
        causal(args.causal) {}

  Heads<T> q, k, v, out, dout, dq, dk, dv;
  float *log_sums, *deltas;  // [all_heads, queries]
  int all_heads, queries, keys, depth;
  float scale;
  bool causal;
};

}  // namespace ppap::cuda
