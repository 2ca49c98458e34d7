// Matrix products. For y = a b: da = dy b^T and db = a^T dy.
#include "autograd/ops/checks.h"
#include "tensor/file.h"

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

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_real("matmul", a, 2, {&b});
  check_real("matmul", b, 2);
  const bool shared = b.rank() == 2;
  require(a.size(-1) == b.size(-2) &&
              (shared || a.shape().without(-1).without(-1) == b.shape().without(-1).without(-1)),
          "matmul: shapes {} and {} do not multiply", a.shape(), b.shape());
  const DType dtype = narrower(a.dtype(), b.dtype());
  const Tensor left =
      as_matrices(shared ? reshape(a, {a.size() / a.size(-1), a.size(-1)}) : a, dtype);
  const Tensor right = as_matrices(b, dtype);
  const Shape shape = left.shape().with(-1, right.size(-1));
  const Tensor y = empty(a.shape().with(-1, right.size(-1)), dtype, left.device());
  multiply(y.backend(), {.a = left,
                         .b = right,
                         .out = y.view().reshaped(shape),
                         .prepared_b = prepared_form(right, false)});

  return record("matmul", y, {left, right},
                [shape, left = saved_if(needs_grad(right), left),
                 right = saved_if(needs_grad(left), right)](const Tensor& gradient, Grads& dx) {
                  const Tensor dy = dense(reshape(gradient, shape));
                  if (right)
                    product_into(dx[0], dy.backend(), dy, right.view().transposed(),
                                 prepared_form(right, true));
                  if (left) product_into(dx[1], dy.backend(), left.view().transposed(), dy);
                });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Epilogue& epilogue) {
  check_real("linear", weight);
  check_real("linear", x, 1, {&weight, &bias, &epilogue.sample_scale, &epilogue.residual});
  require(weight.rank() == 2 && x.size(-1) == weight.size(1),
          "linear: an input of shape {} does not fit a weight of shape {}", x.shape(),
          weight.shape());
  const math::Function activation = epilogue.activation;
  require(!activation.binary, "linear: the activation must take one argument");
  const DType dtype = weight.dtype();
  const Shape shape = x.shape().with(-1, weight.size(0));
  if (bias) check_shape("linear", "the bias", bias, {shape[-1]});
  if (epilogue.residual) check_shape("linear", "the residual", epilogue.residual, shape);
  if (epilogue.sample_scale) {
    check_shape("linear", "sample_scale", epilogue.sample_scale, {x.rank() > 1 ? shape[0] : 1});
    require(!needs_grad(epilogue.sample_scale), "linear: sample_scale can have no gradient");
  }
  const Tensor input = dense_as(x, dtype), w = as_matrices(weight, dtype);
  const Tensor wide_bias = dense_as(bias, wide(dtype)),
               residual = dense_as(epilogue.residual, dtype);
  const Tensor scale = dense_as(epilogue.sample_scale, wide(dtype));

  const Tensor y = empty(shape, dtype, input.device());
  const bool goes_back = needs_grad(input) || needs_grad(w) || needs_grad(wide_bias);
  const Tensor z = goes_back && activation != math::Function{}
                       ? empty(y.view().rows().shape, dtype, input.device())
                       : Tensor();
  const bool was_prepared = w.storage().prepared[true] != nullptr;
  multiply(y.backend(), {input.view().rows(), w.view().transposed(), y.view().rows(), wide_bias,
                         activation, z, scale, residual ? residual.view().rows() : View(),
                         prepared_form(w, true), w.storage().allows_int8 && !goes_back});
  if (!was_prepared && w.storage().prepared[true]) drop_pages(w.storage().mapped);

  return record(
      "linear", y, {input, w, wide_bias, residual},
      [=, input = saved_if(needs_grad(w), input), w = saved_if(needs_grad(input), w)](
          const Tensor& gradient, Grads& dx) {
        // Asked before this function adds handles of its own.
        const bool may_overwrite = !dx[3] && (gradient.is_unique() || !gradient.is_dense());
        const Tensor dy = dense(gradient);
        const bool changes = goes_back && (z || scale);
        const Tensor dz = !changes || may_overwrite ? dy : empty_like(dy);
        Backend& backend = dy.backend();
        if (changes || dx[2]) {
          backend.epilogue_grad({dy.view().rows(), activation, z, scale,
                                 changes ? dz.view().rows() : View(), dx[2].target()});
        }
        if (w) product_into(dx[0], backend, dz.view().rows(), w, prepared_form(w, false));
        if (input) product_into(dx[1], backend, dz.view().rows().transposed(), input.view().rows());
        dx[3].add(dy);
      });
}

}  // namespace ppap
