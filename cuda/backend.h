// The kernels of tensor/backend.h on a GPU. Each group is defined in the file named above it.
#pragma once

#include "cuda/cublas.h"
#include "cuda/cudnn.h"
#include "tensor/backend.h"

namespace ppap::cuda {

class CudaBackend final : public Backend {
 public:
  /// Loads the libraries that are switched on.
  CudaBackend();

  // kernels/elementwise.cu
  void copy(const View& from, const View& to) override;
  void map(const Map& args) override;
  void iota(const View& out) override;
  void random(const RandomFill& args) override;
  void update(const Update& args) override;

  // kernels/gather.cu
  void gather(const Gather& args) override;
  void gather_grad(const View& dy, const View& rows, const Target& dtable) override;
  void pool(const View& x, Pooling kind, int size, const View& y) override;
  void pool_grad(const View& x, const View& dy, Pooling kind, int size, const Target& dx) override;

  // kernels/reduce.cu
  void sum(const View& x, bool squares, double scale, const Target& out) override;
  void peaks(const View& x, const View& positions, const View& windows) override;
  void softmax(const View& x, bool logarithm, const View& y) override;
  void softmax_grad(const View& y, const View& dy, bool logarithm, const View& dx) override;

  // kernels/norm.cu
  void layer_norm(const LayerNormArgs& args, const View& y) override;
  void layer_norm_grad(const LayerNormArgs& args, const View& dy, const Target& dx,
                       const Target& dscale, const Target& dshift) override;
  void batch_norm_sums(const View& x, const View& sums) override;
  void batch_norm(const BatchNormArgs& args, const View& sums, const RunningMoments& running,
                  const View& addend) override;
  void batch_norm_grad_sums(const BatchNormArgs& args, const View& dy, const View& sums,
                            const Target& dscale, const Target& dshift) override;
  void batch_norm_grad(const BatchNormArgs& args, const View& dy, const View& sums, const View& dx,
                       const View& daddend) override;

  // kernels/products.cu
  void epilogue_grad(const EpilogueGrad& args) override;

  // backend.cpp, which chooses between a fast path and a plain one
  void matmul(const Matmul& args) override;
  void conv(const View& x, const Filters& filters, Window window, const View& y) override;
  void conv_input_grad(const View& dy, const Filters& filters, Window window,
                       const Target& dx) override;
  void conv_filter_grad(const View& x, const View& dy, Window window,
                        const Target& dfilters) override;
  void attention(const AttentionArgs& args) override;
  void attention_grad(const AttentionArgs& args, const View& dout, const View& dq, const View& dk,
                      const View& dv) override;

 private:
  void multiply(const Product& product);
  void convolve(Convolution convolution, bool add);
  void convolve_tiles(const Convolution& convolution, bool add);

  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Cudnn> cudnn_;
};

// kernels/products.cu

void plain_multiply(const Product& product);
void plain_convolve(const Convolution& convolution);
/// args.out = activation(z + bias) * row_scale + addend. z is like args.out, and may be it.
void apply_epilogue(const View& z, const Matmul& args);

// kernels/attention.cu and kernels/flash.cu

struct AttentionGrads {
  View dout, dq, dk, dv;
  View deltas;  // [B, heads, Sq], f32 working memory: the dot product of out and dout
};
void plain_attention(const AttentionArgs& args);
void plain_attention_grad(const AttentionArgs& args, const AttentionGrads& grads);
/// True if the flash kernels can read or write all of these.
bool suits_flash(std::initializer_list<const View*> views);
void flash_attention(const AttentionArgs& args);
void flash_attention_grad(const AttentionArgs& args, const AttentionGrads& grads);

}  // namespace ppap::cuda
