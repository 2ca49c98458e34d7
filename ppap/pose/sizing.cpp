#include "ppap/pose/sizing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ppap/common/progress.h"

namespace ppap::pose {
namespace {

struct Size {
  int cells;                  // along the crop's side
  int blocks, frozen_blocks;  // of a tower of 12
  double drop_path;
  double least_crops;  // times the root of the number of animals; with fewer, a smaller size wins
};
// Resolution gains more for its cost than depth does.
constexpr Size sizes[] = {{16, 12, 0, 0.2, 1500}, {16, 9, 2, 0.1, 400}, {14, 8, 2, 0.05, 300},
                          {12, 7, 2, 0, 200},     {10, 6, 2, 0, 80},    {8, 6, 2, 0, 0}};
constexpr Size usual_on_gpu = sizes[0], usual_on_cpu = sizes[3];

int used_blocks(const Recipe& recipe) {
  return recipe.model.blocks > 0 ? recipe.model.blocks : recipe.towers.image.depth;
}

/// Of training one step, roughly: a trained weight costs 6 FLOPs a token, and a frozen one 2.
double step_flops(const Recipe& recipe) {
  const ModelConfig& model = recipe.model;
  const ClipConfig::Image& image = recipe.towers.image;
  const double tokens = std::pow(model.image_size / image.stride(), 2), width = image.width;
  const double block = 12 * width * width;
  const double trained = (used_blocks(recipe) - recipe.frozen_blocks) * block;
  const double head = 16 * model.head_width * (width + 4 * model.head_width);
  // The text tower and the optimiser cost about as much as 250 tokens more.
  return (recipe.batch * tokens + 250) * (6 * (trained + head) + 2 * recipe.frozen_blocks * block);
}

}  // namespace

std::string fit_to_means(Recipe& recipe, const Means& means) {
  const std::set<std::string> open = std::exchange(recipe.open_keys, {});
  const ClipConfig::Image& image = recipe.towers.image;
  const auto choose = [&](const char* key, auto& field, auto value) {
    if (open.contains(key)) field = value;
  };
  const auto take = [&](const Size& size) {
    choose("image_size", recipe.model.image_size, size.cells * image.stride());
    choose("target_sigma", recipe.model.target_sigma,
           std::clamp(recipe.model.image_size / (8.0 * image.stride()), 1.0, 4.0));
    const int least = open.contains("frozen_blocks") ? 1 : std::max(1, recipe.frozen_blocks);
    choose("blocks", recipe.model.blocks,
           std::min(image.depth, std::max(least, size.blocks * image.depth / 12)));
    choose("frozen_blocks", recipe.frozen_blocks,
           used_blocks(recipe) * size.frozen_blocks / size.blocks);
    choose("drop_path", recipe.drop_path, size.drop_path);
  };
  const auto seconds_a_crop = [&] {
    const double share_of_peak = means.has_gpu ? 0.2 : 0.6;
    return step_flops(recipe) / recipe.batch / (share_of_peak * means.peak_flops);
  };

  const double root = std::sqrt(means.animals);
  if (means.seconds > 0) {
    for (const Size& size : sizes) {
      take(size);
      if (size.least_crops * root * seconds_a_crop() <= means.seconds) break;
    }
  } else {
    const Size size = means.has_gpu ? usual_on_gpu : usual_on_cpu;
    take(size);
    choose("epochs", recipe.epochs, static_cast<int>(std::ceil(3 * size.least_crops / root)));
  }
  const auto crops = [&] {
    return means.seconds > 0  ? means.seconds / seconds_a_crop()
           : recipe.steps > 0 ? 1.0 * recipe.steps * recipe.batch
                              : 1.0 * recipe.epochs * means.animals;
  };
  // A larger batch is quicker for each crop, and is safe while thousands of steps remain.
  while (open.contains("batch") && recipe.steps == 0 && recipe.batch < 64 &&
         crops() > 2 * 2500 * recipe.batch) {
    recipe.batch *= 2;
  }
  return fmt::format(
      "chose {} px, {} of {} blocks ({} frozen) and batch {}: about {:.0f} epochs in {}",
      recipe.model.image_size, used_blocks(recipe), image.depth, recipe.frozen_blocks, recipe.batch,
      crops() / means.animals, format_duration(crops() * seconds_a_crop()));
}

}  // namespace ppap::pose
