// Multi-head attention as one kernel, which saves no weights: backward makes them again.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

/// Share `part` of `parts` of a dense [B, S, width], as [B, S, heads, D].
View heads_of(const View& x, int heads, int part = 0, int parts = 1) {
  return x.reshaped({x.shape[0], x.shape[1], int64_t{parts} * heads, -1})
      .sliced(2, int64_t{part} * heads, heads);
}

/// `inputs` is q, k and v, or one tensor that packs them.
Tensor attend(const char* op, const std::vector<Tensor>& inputs, int heads, bool causal) {
  const auto view_of = [heads](const std::vector<Tensor>& tensors, int part) {
    return tensors.size() == 1 ? heads_of(tensors[0], heads, part, 3)
                               : heads_of(tensors[part], heads);
  };
  AttentionArgs args{view_of(inputs, 0), view_of(inputs, 1), view_of(inputs, 2), {}, {}, causal};
  const Shape& shape = args.q.shape;
  const Tensor y =
      empty({shape[0], shape[1], shape[2] * shape[3]}, args.q.dtype, inputs[0].device());
  const Tensor log_sums = empty({shape[0], heads, shape[1]}, wide(y.dtype()), y.device());
  args.out = heads_of(y, heads);
  args.log_sums = log_sums;
  const double product_flops = 2.0 * y.size() * args.k.shape[1];
  Profiler::count_flops(2 * product_flops);
  y.backend().attention(args);

  std::vector<Tensor> saved;
  saved.reserve(inputs.size());
  for (const Tensor& input : inputs) saved.push_back(input.detach());
  return record(op, y, inputs, [=, results = std::pair(y, log_sums)](const Tensor& dy, Grads& dx) {
    std::vector<Tensor> gradients = saved;
    for (Tensor& gradient : gradients) gradient = empty_like(gradient);
    Profiler::count_flops(5 * product_flops);
    dy.backend().attention_grad(args, heads_of(dense(dy), heads), view_of(gradients, 0),
                                view_of(gradients, 1), view_of(gradients, 2));
    for (size_t i = 0; i < dx.size(); ++i) dx[i].add(gradients[i]);
  });
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, int heads, bool causal) {
  check_real("attention", q, 0, {&k, &v});
  require(q.rank() == 3 && k.rank() == 3 && k.shape() == v.shape() &&
              q.shape().with(1, 0) == k.shape().with(1, 0),
          "attention: needs q [B, Sq, width] and k and v [B, Sk, width], got {}, {} and {}",
          q.shape(), k.shape(), v.shape());
  require(heads >= 1 && q.size(2) % heads == 0, "attention: {} heads do not divide a width of {}",
          heads, q.size(2));
  require(!causal || q.size(1) == k.size(1),
          "attention: a causal mask needs as many queries as keys, got {} and {}", q.size(1),
          k.size(1));
  const DType dtype = narrower(q.dtype(), narrower(k.dtype(), v.dtype()));
  return attend("attention", {dense_as(q, dtype), dense_as(k, dtype), dense_as(v, dtype)}, heads,
                causal);
}

Tensor self_attention(const Tensor& qkv, int heads, bool causal) {
  check_real("self_attention", qkv);
  require(qkv.rank() == 3 && heads >= 1 && qkv.size(2) % (3 * heads) == 0,
          "self_attention: needs [B, S, 3 width] with a width that {} heads divide, got {}", heads,
          qkv.shape());
  return attend("self_attention", {contiguous(qkv)}, heads, causal);
}

}  // namespace ppap
