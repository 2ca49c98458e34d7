// What a full-size training step asks of a GPU: launches and bytes, counted with no work done.
#include "nn/trainer.h"
#include "ppap/pose/learner.h"
#include "tests/cuda/emulation/controls.h"
#include "tests/cuda/support.h"

namespace ppap::test {
namespace {

using emulation::controls;
using emulation::counts;

/// Of ViT-B at batch 64, once the libraries' algorithms are chosen.
emulation::Counts count_step(double drop_path) {
  const Setting dry(controls.only_counts, true), own_allocations(cuda::switches().cache, false);
  const Setting eager(cuda::switches().graphs, false), untimed(cuda::switches().tuning, false);
  const Setting memory(controls.memory, size_t{80} << 30);
  pose::Recipe recipe = pose::Recipe::load("paper-vitb", {"clip=random"});
  recipe.drop_path = drop_path;
  const Clip clip = recipe.open_clip();
  std::vector<std::string> names;
  for (char last = 'a'; names.size() < 17; ++last) names.push_back({'k', 'p', last});
  Params params(gpu, DType::bf16);
  const pose::Learner learner(params.root(), clip, recipe, names);
  Optimizer optimizer(params, recipe.optimizer());
  Trainer trainer(params, optimizer, [&](const TensorMap& batch) { return learner.loss(batch); });
  const TensorMap batch{{"images", empty({64, 256, 256, 3}, DType::u8)},
                        {"points", zeros({64, 17, 2})},
                        {"centres", zeros({64, 17, 2})},
                        {"weights", zeros({64, 17})}};
  // The same step twice, as other survivors of drop-path would be new shapes to try out.
  for (int round = 0; round < 2; ++round) {
    counts = {};
    optimizer.steps = 0;
    trainer.step(batch, 1e-4);
  }
  // AdamW finds each weight through a table. It reads 4 bytes and writes 6, and writes the moments.
  counts.kernel_bytes += 18.0 * params.trainable_count();
  return counts;
}

}  // namespace

TEST_CASE("slow: a ViT-B step keeps its launches and bytes low") {
  if (!std::getenv("PPAP_SLOW_TESTS")) SKIP("builds the full-size model; set PPAP_SLOW_TESTS=1");
  REQUIRE(gpu_trouble() == "no error");
  for (const double drop_path : {0.0, 0.4}) {
    const emulation::Counts step = count_step(drop_path);
    const long calls = step.products + step.convolutions;
    MESSAGE(fmt::format("drop_path {}: {} kernels, {:.1f} GB; {} library calls, {:.1f} GB",
                        drop_path, step.kernels, step.kernel_bytes / 1e9, calls,
                        step.library_bytes / 1e9));
    CHECK(step.kernels + calls < 1500);
    CHECK(step.kernel_bytes + step.library_bytes < 45e9);
  }
}

}  // namespace ppap::test
