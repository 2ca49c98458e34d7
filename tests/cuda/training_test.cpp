// A small PPAP trains on the GPU as it does on the CPU.
#include "nn/trainer.h"
#include "ppap/pose/model_file.h"
#include "tests/cuda/support.h"

namespace ppap::test {
namespace {

constexpr int steps = 6;

struct Training {
  std::vector<double> losses;
  int calls = 0;  // of the loss function: a replayed step makes none
};

/// Every step has its own batch, learning rate and noise.
Training train(const char* tower, Device device, DType type, bool new_noise = true) {
  pose::Recipe recipe = pose::Recipe::load(
      "tiny",
      {fmt::format("towers.image.kind={}", tower), "towers.image.width=16", "towers.image.heads=1",
       "towers.image.depth=2", "towers.image.patch=8", "towers.image.stages=[1, 1]",
       "towers.image.size=32", "towers.text.width=16", "towers.text.heads=1", "towers.text.depth=1",
       "towers.embedding=16", "image_size=32", "head_width=8", "upsampler_width=8",
       "decoder_width=16", "prompt_heads=2", "drop_path=0.3"});
  const Clip clip = recipe.open_clip();
  Params params(device, type, 1);
  const pose::Learner learner(params.root(), clip, recipe, {"eye", "nose", "tail"});
  // Plain SGD, since Adam turns the rounding noise in a zero gradient into a whole step.
  Optimizer optimizer(params, {.rule = OptimizerOptions::Rule::sgd, .max_norm = 1});
  Training training;
  Trainer trainer(params, optimizer, [&](const TensorMap& batch) {
    ++training.calls;
    if (!new_noise) params.set_step(0);
    return learner.loss(batch);
  });
  const CropConfig& crop = learner.network().crop();
  for (int step = 0; step < steps; ++step) {
    const Tensor places = uniform({2, 3, 2}, step);
    const TensorMap batch{
        {"images", cast(uniform({2, crop.size, crop.size, 3}, 100 + step) * 256.0, DType::u8)},
        {"points", places * crop.size},
        {"centres", places * (crop.heatmap_size - 1)},
        {"weights", full({2, 3}, 1)}};
    training.losses.push_back(trainer.step(batch, 0.004 * (step + 1)).at("loss").item());
  }
  return training;
}

double largest_gap(const Training& a, const Training& b) {
  double gap = 0;
  for (int i = 0; i < steps; ++i) {
    REQUIRE(std::isfinite(a.losses[i] / b.losses[i]));
    gap = std::max(gap, std::abs(a.losses[i] / b.losses[i] - 1));
  }
  return gap;
}

void check_training(const char* tower) {
  const Training cpu = train(tower, Device::cpu(), DType::f32);
  CHECK(largest_gap(train(tower, Device::cpu(), DType::f32, false), cpu) > 1e-3);
  for (const DType type : {DType::f32, DType::bf16}) {
    const Training captured = train(tower, gpu, type);
    const Setting no_graphs(cuda::switches().graphs, false);
    const Training eager = train(tower, gpu, type);
    CHECK(captured.calls == 2);
    CHECK(eager.calls == steps);
    CHECK(captured.losses == eager.losses);
    const double gap = largest_gap(captured, cpu);
    CHECK(gap < (type == DType::f32 ? 1e-4 : 0.03));
    fmt::print("{} {}: losses within {:.1e} of the CPU's f32\n", tower, name_of(type), gap);
  }
}

}  // namespace

TEST_CASE("PPAP on a ViT trains, eager and captured, as on the CPU") {
  NEED_GPU();
  check_training("vit");
}

TEST_CASE("PPAP on a ResNet trains, eager and captured, as on the CPU") {
  NEED_GPU();
  check_training("resnet");
}

}  // namespace ppap::test
