#include "cuda/backend.h"

#include <optional>

#include "cuda/gpu.h"
#include "cuda/stream.h"

namespace ppap::cuda {

CudaBackend::CudaBackend() {
  if (switches().cublas) cublas_ = std::make_unique<Cublas>();
  if (switches().cudnn) cudnn_ = std::make_unique<Cudnn>();
}

void CudaBackend::multiply(const Product& product) {
  if (!(switches().cublas && cublas_ && cublas_->multiply(product))) plain_multiply(product);
}

// The library can add a bias and an addend. Its GELU is neither of ours, so an activation takes a
// second pass.
void CudaBackend::matmul(const Matmul& args) {
  const Marker marker;
  const View& out = args.out;
  const bool wide_bias = args.bias && args.a.dtype != out.dtype;  // the library may refuse that
  const bool second_pass =
      args.activation != math::Function{} || args.row_scale || args.preactivation || wide_bias;

  Product product{args.a, args.b, out};
  Matmul rest = args;
  std::optional<Scratch> bias, z;
  if (args.bias && !wide_bias && (!second_pass || args.preactivation)) {
    const bool usable = args.bias.dtype == out.dtype && is_aligned(args.bias.data);
    if (!usable) copy(args.bias, bias.emplace(out.dtype, args.bias.shape));
    product.bias = bias ? *bias : args.bias;
    rest.bias = {};
  }
  if (!second_pass) {
    product.addend = args.addend;
  } else if (args.preactivation) {
    product.out = args.preactivation;
  } else if (args.addend.data == out.data) {
    product.out = z.emplace(out.dtype, out.shape);
  }
  multiply(product);
  if (second_pass) apply_epilogue(product.out, rest);
}

// Squares that tile x exactly, as a ViT's patches or single pixels do, are the rows of a matrix.
void CudaBackend::convolve_tiles(const Convolution& c, bool add) {
  const int64_t side = c.window.stride;
  const Shape& grid = c.y.shape;
  const View y = c.y.rows(), filters = c.filters.reshaped({grid[3], -1});
  const View tiles = c.x.reshaped({grid[0], grid[1], side, grid[2], -1}).permuted({0, 1, 3, 2, 4});
  std::optional<Scratch> gathered;
  if (side > 1) gathered.emplace(c.x.dtype, tiles.shape);
  const View x = (gathered ? *gathered : c.x).reshaped({y.shape[0], -1});

  if (c.result == Convolution::Result::x) {
    multiply({y, filters, x, {}, add && !gathered ? x : View{}});
    if (gathered) map({.a = *gathered, .out = {tiles, add}});
    return;
  }
  if (gathered) copy(tiles, *gathered);
  if (c.result == Convolution::Result::y)
    multiply({x, filters.transposed(), y});
  else
    multiply({y.transposed(), x, filters, {}, add ? filters : View{}});
}

// cuDNN wants one type throughout, and not all of its engines can add. So a result that is wide or
// to be added to goes through scratch memory.
void CudaBackend::convolve(Convolution c, bool add) {
  const int64_t side = c.window.stride;
  if (c.window.padding == 0 && c.filters.shape[1] == side && c.filters.shape[2] == side &&
      c.x.shape[1] % side == 0 && c.x.shape[2] % side == 0) {
    return convolve_tiles(c, add);
  }
  const DType type = c.y.dtype;
  const Target target{c.output(), add};
  std::optional<Scratch> scratch;
  if (add || target.dtype != type) c.output() = scratch.emplace(type, target.shape);
  if (!(switches().cudnn && cudnn_ && cudnn_->convolve(c))) plain_convolve(c);
  if (scratch) map({.a = *scratch, .out = target});
}

void CudaBackend::conv(const View& x, const Filters& filters, Window window, const View& y) {
  const Marker marker;
  convolve({Convolution::Result::y, x, filters, y, window}, false);
}

void CudaBackend::conv_input_grad(const View& dy, const Filters& filters, Window window,
                                  const Target& dx) {
  const Marker marker;
  convolve({Convolution::Result::x, dx, filters, dy, window}, dx.add);
}

void CudaBackend::conv_filter_grad(const View& x, const View& dy, Window window,
                                   const Target& dfilters) {
  const Marker marker;
  convolve({Convolution::Result::filters, x, dfilters, dy, window}, dfilters.add);
}

void CudaBackend::attention(const AttentionArgs& args) {
  const Marker marker;
  if (switches().flash && suits_flash({&args.q, &args.k, &args.v, &args.out}))
    flash_attention(args);
  else
    plain_attention(args);
}

void CudaBackend::attention_grad(const AttentionArgs& args, const View& dout, const View& dq,
                                 const View& dk, const View& dv) {
  const Marker marker;
  const Scratch deltas(DType::f32, args.log_sums.shape);
  const AttentionGrads grads{dout, dq, dk, dv, deltas};
  if (switches().flash && suits_flash({&args.q, &args.k, &args.v, &args.out, &dout, &dq, &dk, &dv}))
    flash_attention_grad(args, grads);
  else
    plain_attention_grad(args, grads);
}

}  // namespace ppap::cuda
