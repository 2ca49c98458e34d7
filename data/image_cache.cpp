#include "data/image_cache.h"

namespace ppap {

std::shared_ptr<const Image> ImageCache::get(const fs::path& path) {
  std::unique_lock lock(mutex_);
  if (const auto found = images_.find(path); found != images_.end()) return found->second;
  lock.unlock();
  auto image = std::make_shared<const Image>(read_image(path, orientation_));
  lock.lock();
  const size_t size = image->pixels.size();
  if (held_ + size <= capacity_ && images_.emplace(path, image).second) held_ += size;
  return image;
}

size_t ImageCache::bytes_held() const {
  const std::lock_guard lock(mutex_);
  return held_;
}

}  // namespace ppap
