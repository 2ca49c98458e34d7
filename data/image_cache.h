// Decoded pictures, kept between epochs.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "data/image.h"

namespace ppap {

/// Safe to share between threads. Once full it keeps what it has: every epoch reads each picture
/// once, so replacing one could not raise the hit rate.
class ImageCache {
 public:
  explicit ImageCache(size_t capacity_bytes = size_t{1} << 30,
                      Orientation orientation = Orientation::upright)
      : capacity_(capacity_bytes), orientation_(orientation) {}

  std::shared_ptr<const Image> get(const fs::path& path);
  size_t bytes_held() const;

 private:
  size_t capacity_, held_ = 0;
  Orientation orientation_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Image>> images_;
};

}  // namespace ppap
