// Matrix products. For y = a b: da = dy b^T and db = a^T dy.
#include "autograd/ops/checks.h"

namespace ppap {
namespace {

/// x [..., R, C] as a matrix or a batch of them that the kernel can read, copied only if need be.
Tensor as_matrices(const Tensor& x, DType dtype) {
  const Tensor typed = cast(x.rank() > 3 ? reshape(x, {-1, x.size(-2), x.size(-1)}) : x, dtype);
  const Shape &shape = typed.shape(), &strides = typed.view().strides;
  const bool by_rows = strides[-1] == 1 && strides[-2] >= shape[-1];
  const bool by_columns = strides[-2] == 1 && strides[-1] >= shape[-2];
  return by_rows || by_columns ? typed : contiguous(typed);
}

std::shared_ptr<void>* prepared_form(const Tensor& weight, bool transposed) {
  Storage& storage = weight.storage();
  return storage.is_constant && weight.rank() == 2 ? &storage.prepared[transposed] : nullptr;
}

void multiply(Backend& backend, const Matmul& args) {
  Profiler::count_flops(2.0 * args.out.size() * args.a.shape[-1]);
  backend.matmul(args);
}

/// Writes or adds a b to a slot, which may have more axes than the product.
void product_into(Slot& slot, Backend& backend, const View& a, const View& b,
                  std::shared_ptr<void>* prepared_b = nullptr) {
  if (!slot) return;
  const Target out = reshaped(slot.target(), a.shape.with(-1, b.shape[-1]));
  multiply(
      backend,
      {.a = a, .b = b, .out = out, .addend = out.add ? out : Target(), .prepared_b = prepared_b});
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  check_real("matmul", left, 2, {&right});
  check_real("matmul", right, 2);
  const bool shared = right.rank() == 2;
  require(left.size(-1) == right.size(-2) && (shared || left.shape().without(-1).without(-1) ==
                                                            right.shape().without(-1).without(-1)),
          "matmul: shapes {} and {} do not multiply", left.shape(), right.shape());
  const DType dtype = narrower(left.dtype(), right.dtype());
  const Tensor a = as_matrices(
      shared ? reshape(left, {left.size() / left.size(-1), left.size(-1)}) : left, dtype);
  const Tensor b = as_matrices(right, dtype);
  const Shape shape = a.shape().with(-1, b.size(-1));
  const Tensor y = empty(left.shape().with(-1, b.size(-1)), dtype, a.device());
  multiply(
      y.backend(),
      {.a = a, .b = b, .out = y.view().reshaped(shape), .prepared_b = prepared_form(b, false)});

  return record("matmul", y, {a, b},
                [shape, a = saved_if(needs_grad(b), a), b = saved_if(needs_grad(a), b)](
                    const Tensor& gradient, Grads& dx) {
                  const Tensor dy = dense(reshape(gradient, shape));
                  if (b)
                    product_into(dx[0], dy.backend(), dy, b.view().transposed(),
                                 prepared_form(b, true));
                  if (a) product_into(dx[1], dy.backend(), a.view().transposed(), dy);
                });
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias_in,
              const Epilogue& epilogue) {
  check_real("linear", weight);
  check_real("linear", input, 1, {&weight, &bias_in, &epilogue.sample_scale, &epilogue.residual});
  require(weight.rank() == 2 && input.size(-1) == weight.size(1),
          "linear: an input of shape {} does not fit a weight of shape {}", input.shape(),
          weight.shape());
  const math::Function activation = epilogue.activation;
  require(!activation.binary, "linear: the activation must take one argument");
  const DType dtype = weight.dtype();
  const Shape shape = input.shape().with(-1, weight.size(0));
  if (bias_in) check_shape("linear", "the bias", bias_in, {shape[-1]});
  if (epilogue.residual) check_shape("linear", "the residual", epilogue.residual, shape);
  if (epilogue.sample_scale) {
    check_shape("linear", "sample_scale", epilogue.sample_scale, {input.rank() > 1 ? shape[0] : 1});
    require(!needs_grad(epilogue.sample_scale), "linear: sample_scale can have no gradient");
  }
  const Tensor x = dense_as(input, dtype), w = as_matrices(weight, dtype);
  const Tensor bias = dense_as(bias_in, wide(dtype)), residual = dense_as(epilogue.residual, dtype);
  const Tensor scale = dense_as(epilogue.sample_scale, wide(dtype));

  const Tensor y = empty(shape, dtype, x.device());
  const bool goes_back = needs_grad(x) || needs_grad(w) || needs_grad(bias);
  const Tensor z = goes_back && activation != math::Function{}
                       ? empty(y.view().rows().shape, dtype, x.device())
                       : Tensor();
  multiply(y.backend(),
           {x.view().rows(), w.view().transposed(), y.view().rows(), bias, activation, z, scale,
            residual ? residual.view().rows() : View(), prepared_form(w, true)});

  return record("linear", y, {x, w, bias, residual},
                [=, x = saved_if(needs_grad(w), x), w = saved_if(needs_grad(x), w)](
                    const Tensor& gradient, Grads& dx) {
                  // Asked before this function adds handles of its own.
                  const bool may_overwrite =
                      !dx[3] && (gradient.is_unique() || !gradient.is_dense());
                  const Tensor dy = dense(gradient);
                  const bool changes = goes_back && (z || scale);
                  const Tensor dz = !changes || may_overwrite ? dy : empty_like(dy);
                  Backend& backend = dy.backend();
                  if (changes || dx[2]) {
                    backend.epilogue_grad({dy.view().rows(), activation, z, scale,
                                           changes ? dz.view().rows() : View(), dx[2].target()});
                  }
                  if (w) product_into(dx[0], backend, dz.view().rows(), w, prepared_form(w, false));
                  if (x)
                    product_into(dx[1], backend, dz.view().rows().transposed(), x.view().rows());
                  dx[3].add(dy);
                });
}

}  // namespace ppap
