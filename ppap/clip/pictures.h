// Files to batches of CLIP's square views, decoded on other threads.
#pragma once

#include <functional>

#include "data/image.h"
#include "tensor/tensor.h"

namespace ppap {

/// Makes the square that a tower sees of a file. EXIF orientation is not applied.
using ViewReader = Image (*)(const fs::path& file, int size);
/// As CLIP's own code does it: a transparent picture is resized with its colours weighted by their
/// opacity, so what is wholly transparent turns black.
Image clip_view(const fs::path& file, int size);
/// As CoOp's code does it, and as in training: alpha is dropped first.
Image opaque_view(const fs::path& file, int size);

/// u8 [count, size, size, 3] of view(0), view(1), ..., which are all of that size.
Tensor stack_pictures(int64_t count, int size, const std::function<Image(int64_t)>& view);

/// How many threads keep `device` supplied with pictures.
int loader_threads(Device device);

/// Calls `use(first, pictures)` on batches of view(0) to view(count - 1), in order and on `device`,
/// with progress shown under `label`. `view` runs on other threads.
void for_each_batch(const std::string& label, int64_t count, int size, Device device,
                    const std::function<Image(int64_t)>& view,
                    const std::function<void(int64_t first, const Tensor& pictures)>& use);

}  // namespace ppap
