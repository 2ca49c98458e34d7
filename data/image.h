// 8-bit RGB images: reading, writing, finding and resampling them.
#pragma once

#include <cstdint>
#include <vector>

#include "data/geometry.h"
#include "tensor/file.h"
#include "tensor/philox.h"

namespace ppap {

/// [height, width, 3], with no padding.
struct Image {
  int width = 0, height = 0;
  std::vector<uint8_t> pixels;

  Image() = default;
  Image(int width, int height)
      : width(width), height(height), pixels(static_cast<size_t>(width) * height * 3) {}
  uint8_t* at(int x, int y) { return pixels.data() + (static_cast<size_t>(y) * width + x) * 3; }
  const uint8_t* at(int x, int y) const {
    return pixels.data() + (static_cast<size_t>(y) * width + x) * 3;
  }
  bool operator==(const Image&) const = default;
};

// Files (image.cpp). A file that cannot be read throws InputError.

/// Whether EXIF orientation is applied. Poses apply it; CLIP's classifiers do not.
enum class Orientation { upright, as_stored };

struct ImageSize {
  int width = 0, height = 0;  // upright
  bool turned = false;        // EXIF orientation swaps the stored width and height
};

/// Reads JPEG, PNG, BMP and GIF, told apart by content, as Pillow's convert("RGB") does:
/// alpha is dropped, not blended. 16-bit samples are rescaled.
Image read_image(const fs::path& path, Orientation orientation = Orientation::upright);

/// The alpha channel as stored, repeated as a grey picture. Empty if the file has none.
Image read_opacity(const fs::path& path);

/// Reads the header alone.
ImageSize probe_image(const fs::path& path);

/// For each file, why it cannot be read, or nothing; and its size. Uses the compute threads.
struct ImageCheck {
  std::string problem;
  ImageSize size;
};
std::vector<ImageCheck> check_images(const std::vector<fs::path>& paths, bool decode);

/// The bytes of a JPEG or PNG file.
std::string encode_image(const Image& image, bool jpeg);
/// Writes JPEG if the name ends in .jpg or .jpeg, and otherwise PNG.
void write_image(const fs::path& path, const Image& image);

/// Whether the name is that of a picture, and not of a hidden file.
bool is_image_name(const fs::path& path);

/// The pictures in and under `folder`, sorted. Hidden files and links to folders are left out.
std::vector<fs::path> images_under(const fs::path& folder);

/// Files as given, and the pictures under folders. A missing input or a folder without pictures
/// throws InputError.
std::vector<fs::path> list_images(const std::vector<fs::path>& inputs);

// Resampling (resample.cpp).

/// Antialiased bicubic resampling, equal to Pillow's in every byte.
Image resize(const Image& image, int width, int height);

/// CLIP's test view: the shorter side resized to `size`, then the central square.
Image centre_crop(const Image& image, int size);

/// CLIP's training view: 8-100% of the area at a ratio from 3:4 to 4:3, resized to a square and
/// mirrored half of the time.
Image random_crop(const Image& image, int size, Rng& rng);

/// Samples `image` bilinearly, with black outside. `to_output` maps its pixels to the result's.
Image warp(const Image& image, const Affine& to_output, int width, int height);

}  // namespace ppap
