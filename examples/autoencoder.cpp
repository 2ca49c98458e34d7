// A variational autoencoder of 8 x 8 pictures of a blob. It has to discover that two numbers, the
// blob's place, describe each picture.
#include "nn/layers.h"
#include "nn/losses.h"
#include "nn/schedule.h"
#include "nn/trainer.h"

using namespace ppap;

Tensor blobs(int64_t count, uint64_t seed) {
  const Tensor bells =
      exp(squared_difference(arange(8), uniform({2, count, 1}, seed) * 7.0) * -0.3);
  return reshape(select(bells, 0, 0), {count, 8, 1, 1}) *
         reshape(select(bells, 0, 1), {count, 1, 8, 1});
}

struct Autoencoder {
  Scope scope;
  ConvOptions halving{.kernel = 4, .stride = 2, .padding = 1, .bias = true};
  Conv2d shrink{scope / "shrink", 1, 8, halving};
  Linear to_mean{scope / "mean", 128, 2}, to_log_variance{scope / "log_variance", 128, 2};
  Linear hidden{scope / "hidden", 2, 64}, spread{scope / "spread", 64, 128};
  ConvTranspose2d grow{scope / "grow", 8, 1, halving};

  TensorMap losses(const Tensor& pictures) const {
    const Tensor features = reshape(gelu(shrink(pictures)), {-1, 128});
    const Tensor mean = to_mean(features), log_variance = to_log_variance(features);
    const Tensor code = sample_gaussian(scope, mean, log_variance);
    const Tensor drawn = grow(reshape(gelu(spread(gelu(hidden(code)))), {-1, 4, 4, 8}));
    const Tensor error = mse_loss(drawn, pictures), kl = gaussian_kl(mean, log_variance);
    return {{"error", error}, {"kl", kl}, {"loss", error + kl * 3e-4}};
  }
};

int main() try {
  Params params;
  const Autoencoder model{params.root()};
  Optimizer optimizer(params);
  Trainer trainer(params, optimizer,
                  [&](const TensorMap& batch) { return model.losses(batch.at("pictures")); });
  trainer.fit({.steps = 800,
               .batch = [](int64_t step) { return TensorMap{{"pictures", blobs(32, step)}}; },
               .rate = Schedule{.rate = 0.01, .warmup = 0.05, .decay = Schedule::Decay::cosine}});

  const Tensor unseen = blobs(256, 1'000'000);
  const double error = model.losses(unseen).at("error").item();
  const double baseline = mean(squared_difference(unseen, mean(unseen, 0))).item();
  fmt::print("error on new pictures {:.4f}; the mean picture's is {:.4f}\n", error, baseline);
  return error < 0.2 * baseline ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
