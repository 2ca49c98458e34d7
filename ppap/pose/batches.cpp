#include "ppap/pose/batches.h"

#include <algorithm>

#include "nn/trainer.h"
#include "tensor/threads.h"

namespace ppap::pose {

Tensor stack_crops(const std::vector<Image>& crops) {
  Tensor images = empty({std::ssize(crops), crops[0].height, crops[0].width, 3}, DType::u8);
  auto* next = images.data<uint8_t>();
  for (const Image& crop : crops) next = std::copy(crop.pixels.begin(), crop.pixels.end(), next);
  return images;
}

Tensor with_mirror_images(const Tensor& images) {
  Tensor both = empty(images.shape().with(0, 2 * images.size(0)), DType::u8);
  const auto* row = images.data<uint8_t>();
  uint8_t* mirrored = std::copy_n(row, images.size(), both.data<uint8_t>());
  const int64_t width = images.size(2);
  for (const uint8_t* end = row + images.size(); row != end; row += 3 * width) {
    for (int64_t x = width - 1; x >= 0; --x, mirrored += 3) std::memcpy(mirrored, row + 3 * x, 3);
  }
  return both;
}

TensorMap stack_samples(std::vector<Sample> samples) {
  std::vector<Image> crops;
  std::vector<float> points, centres, weights;
  for (Sample& sample : samples) {
    crops.push_back(std::move(sample.crop));
    points.append_range(sample.points);
    centres.append_range(sample.centres);
    weights.append_range(sample.weights);
  }
  const int64_t batch = std::ssize(samples);
  return {{"images", stack_crops(crops)},
          {"points", tensor_of(points, {batch, -1, 2})},
          {"centres", tensor_of(centres, {batch, -1, 2})},
          {"weights", tensor_of(weights, {batch, -1})}};
}

TrainingBatches::TrainingBatches(const PoseSet& set, const Recipe& recipe, const CropConfig& crop)
    : instances(set.usable()),
      order(recipe.order(instances.size())),
      set_(set),
      crop_(crop),
      augmentation_(recipe.augmentation),
      cache_(recipe.picture_cache * (1 << 30)) {}

TensorMap TrainingBatches::operator()(int64_t step) {
  const std::vector<BatchOrder::Draw> whole = order(step);
  const ranks::Share own = samples_to_load(std::ssize(whole));
  const auto draws = std::span(whole).subspan(own.first, own.count);
  std::vector<Sample> samples(draws.size());
  parallel_for(std::ssize(draws), [&](int64_t i) {
    const int instance = instances[draws[i].sample];
    const auto picture = cache_.get(set_.images[set_.instances[instance].image].path);
    samples[i] =
        training_sample(set_, instance, *picture, crop_, augmentation_, order.seed, draws[i].epoch);
  });
  return stack_samples(std::move(samples));
}

int loader_threads(Device device) { return device.is_cpu() ? 0 : thread_count(); }

}  // namespace ppap::pose
