// Files to batches of CLIP's square views, decoded on other threads.
#pragma once

#include <functional>

#include "data/image.h"
#include "tensor/tensor.h"

namespace ppap {

/// u8 [count, size, size, 3] of view(0), view(1), ..., which are all of that size.
Tensor stack_pictures(int64_t count, int size, const std::function<Image(int64_t)>& view);

/// How many threads keep `device` supplied with pictures.
int loader_threads(Device device);

/// Calls `use(first, pictures)` on batches of view(0) to view(count - 1), in order and on `device`,
/// with progress shown under `label`. `view` runs on other threads.
void for_each_batch(const std::string& label, int64_t count, int size, Device device,
                    const std::function<Image(int64_t)>& view,
                    const std::function<void(int64_t first, const Tensor& pictures)>& use);

/// The same for each file's central square. As in CLIP's own code, EXIF orientation is not applied.
void for_each_batch(const std::string& label, const std::vector<fs::path>& files, int size,
                    Device device, const std::function<void(int64_t, const Tensor&)>& use);

}  // namespace ppap
