#include "ppap/clip/pictures.h"

#include <algorithm>

#include "data/loader.h"
#include "ppap/common/progress.h"
#include "tensor/threads.h"

namespace ppap {

Image clip_view(const fs::path& file, int size) {
  Image image = read_image(file, Orientation::as_stored), opacity = read_opacity(file);
  // Pillow does not resize, and so does not weight, a picture that already fits.
  if (opacity.pixels.empty() || std::min(image.width, image.height) == size) {
    return centre_crop(image, size);
  }
  for (size_t i = 0; i < image.pixels.size(); ++i) {
    image.pixels[i] = (image.pixels[i] * opacity.pixels[i] + 127) / 255;
  }
  image = centre_crop(image, size);
  opacity = centre_crop(opacity, size);
  for (size_t i = 0; i < image.pixels.size(); ++i) {
    const int alpha = opacity.pixels[i];
    if (alpha > 0) image.pixels[i] = std::min(255 * image.pixels[i] / alpha, 255);
  }
  return image;
}

Image opaque_view(const fs::path& file, int size) {
  return centre_crop(read_image(file, Orientation::as_stored), size);
}

Tensor stack_pictures(int64_t count, int size, const std::function<Image(int64_t)>& view) {
  Tensor pictures = empty({count, size, size, 3}, DType::u8);
  uint8_t* next = pictures.data<uint8_t>();
  for (int64_t i = 0; i < count; ++i) {
    const Image image = view(i);
    require(image.width == size && image.height == size, "a view is not {0} by {0}", size);
    next = std::copy(image.pixels.begin(), image.pixels.end(), next);
  }
  return pictures;
}

int loader_threads(Device device) {
  return device.is_cpu() ? 1 + thread_count() / 8 : thread_count();
}

void for_each_batch(const std::string& label, int64_t count, int size, Device device,
                    const std::function<Image(int64_t)>& view,
                    const std::function<void(int64_t, const Tensor&)>& use) {
  const int64_t batch = device.is_cpu() ? 8 : 64;
  const auto make = [&](int64_t step) {
    const int64_t first = step * batch;
    return stack_pictures(std::min(batch, count - first), size,
                          [&](int64_t i) { return view(first + i); });
  };
  Loader<Tensor> loader(make, 0, (count + batch - 1) / batch, loader_threads(device));
  Progress progress(label, count, "pictures");
  for (int64_t first = 0; first < count; first += batch) {
    use(first, dense(loader.next(), DType::u8, device));
    progress.update(std::min(first + batch, count));
  }
}

}  // namespace ppap
