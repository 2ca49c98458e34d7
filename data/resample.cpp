#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "data/image.h"
#include "tensor/error.h"

namespace ppap {
namespace {

// Bicubic resampling. To equal Pillow's bytes, weights have its 22 fractional bits and each pass
// rounds to 8 bits.

constexpr int kWeightBits = 22;

// Keys' kernel with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The inputs of one output pixel, along one axis.
struct Taps {
  int first = 0;
  std::vector<int> weights;
};

// Inputs [start, start + from) are resized to `to` outputs, of which `count` are kept after `skip`.
struct Axis {
  int start, from, to, skip, count;

  std::vector<Taps> taps() const {
    const double scale = static_cast<double>(from) / to, stretch = std::max(scale, 1.0);
    std::vector<Taps> result(count);
    for (int i = 0; i < count; ++i) {
      const double centre = (skip + i + 0.5) * scale;
      const int first = std::max<int>(0, std::floor(centre - 2 * stretch + 0.5));
      const int end = std::min<int>(from, std::floor(centre + 2 * stretch + 0.5));
      const auto weight = [&](int j) { return cubic((j - centre + 0.5) * (1 / stretch)); };
      double total = 0;
      for (int j = first; j < end; ++j) total += weight(j);
      result[i].first = start + first;
      result[i].weights.resize(end - first);
      for (int j = first; j < end; ++j) {
        result[i].weights[j - first] = std::lround(weight(j) / total * (1 << kWeightBits));
      }
    }
    return result;
  }
};

uint8_t to_byte(int sum) {
  return std::clamp((sum + (1 << (kWeightBits - 1))) >> kWeightBits, 0, 255);
}

Image resample(const Image& image, const Axis& across, const Axis& down) {
  require(across.from > 0 && down.from > 0 && across.count > 0 && down.count > 0,
          "resize: cannot make {} x {} from {} x {}", across.count, down.count, across.from,
          down.from);
  const std::vector<Taps> columns = across.taps(), rows = down.taps();
  const int top = rows.front().first;
  Image narrow(across.count, rows.back().first + rows.back().weights.size() - top);
  for (int y = 0; y < narrow.height; ++y) {
    uint8_t* out = narrow.at(0, y);
    for (const Taps& taps : columns) {
      const uint8_t* in = image.at(taps.first, top + y);
      int red = 0, green = 0, blue = 0;
      for (const int weight : taps.weights) {
        red += weight * in[0];
        green += weight * in[1];
        blue += weight * in[2];
        in += 3;
      }
      for (const int sum : {red, green, blue}) *out++ = to_byte(sum);
    }
  }
  Image result(across.count, down.count);
  std::vector<int> sums(3 * result.width);
  for (int y = 0; y < result.height; ++y) {
    std::ranges::fill(sums, 0);
    const uint8_t* in = narrow.at(0, rows[y].first - top);
    for (const int weight : rows[y].weights) {
      for (int& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, result.at(0, y), to_byte);
  }
  return result;
}

// Bilinear warping. Two neighbouring pixels travel in one word, as bytes r g b r g b.

static_assert(std::endian::native == std::endian::little);

uint64_t two_pixels_or_black(const Image& image, int x, int y) {
  uint8_t bytes[8] = {};
  for (int i = 0; i < 2; ++i) {
    if (y < 0 || y >= image.height || x + i < 0 || x + i >= image.width) continue;
    std::memcpy(bytes + 3 * i, image.at(x + i, y), 3);
  }
  return std::bit_cast<uint64_t>(bytes);
}

// The fractions are in 256ths. Even and odd bytes are blended vertically in 16-bit lanes.
void blend(uint64_t top, uint64_t bottom, uint64_t right, uint64_t lower, uint8_t* out) {
  constexpr uint64_t kEven = 0x00FF00FF00FF00FF;
  const uint64_t even = (top & kEven) * (256 - lower) + (bottom & kEven) * lower;
  const uint64_t odd = (top >> 8 & kEven) * (256 - lower) + (bottom >> 8 & kEven) * lower;
  const auto mix = [right](uint16_t a, uint16_t b) {
    return (a * (256 - right) + b * right + 0x8000) >> 16;
  };
  out[0] = mix(even, odd >> 16);
  out[1] = mix(odd, even >> 32);
  out[2] = mix(even >> 16, odd >> 32);
}

// A turned view walks across rows, which the processor cannot foresee, and a training picture is
// rarely in its cache. Asking for the region first saves a third, unless most of it is skipped.
void prefetch_view(const Image& image, const Affine& source, double width, double height) {
  const Box view =
      bounds(source(Pose{{{0, 0}, 1}, {{width, 0}, 1}, {{0, height}, 1}, {{width, height}, 1}}));
  const auto cut = [](double value, int size) {
    return static_cast<int>(std::clamp<double>(value, 0, size));
  };
  const int left = cut(view.x, image.width), right = cut(view.x + view.width, image.width);
  const int top = cut(view.y, image.height), bottom = cut(view.y + view.height, image.height);
  if (1.0 * (right - left) * (bottom - top) > 20 * width * height) return;
  for (int y = top; y < bottom; ++y) {
    for (int x = left; x < right; x += 21) __builtin_prefetch(image.at(x, y), 0, 2);  // 63 bytes
  }
}

}  // namespace

Image resize(const Image& image, int width, int height) {
  return resample(image, {0, image.width, width, 0, width}, {0, image.height, height, 0, height});
}

Image centre_crop(const Image& image, int size) {
  const int shorter = std::max(1, std::min(image.width, image.height));
  const auto axis = [&](int from) {
    const int to = std::min<int64_t>(int64_t{size} * from / shorter, INT32_MAX);
    return Axis{0, from, to, static_cast<int>(std::nearbyint((to - size) / 2.0)), size};
  };
  return resample(image, axis(image.width), axis(image.height));
}

Image random_crop(const Image& image, int size, Rng& rng) {
  // If ten draws do not fit, the largest central crop whose ratio is in range.
  int width = std::min<int>(image.width, std::lround(image.height * 4.0 / 3));
  int height = std::min<int>(image.height, std::lround(image.width * 4.0 / 3));
  int left = (image.width - width) / 2, top = (image.height - height) / 2;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = rng.uniform(0.08, 1) * image.width * image.height;
    const double ratio = std::pow(4.0 / 3, rng.uniform(-1, 1));
    const int w = std::lround(std::sqrt(area * ratio)), h = std::lround(std::sqrt(area / ratio));
    if (w < 1 || h < 1 || w > image.width || h > image.height) continue;
    width = w;
    height = h;
    left = rng.below(image.width - w + 1);
    top = rng.below(image.height - h + 1);
    break;
  }
  Image crop = resample(image, {left, width, size, 0, size}, {top, height, size, 0, size});
  if (rng.chance(0.5)) return warp(crop, {.xx = -1, .shift = {size - 1.0, 0}}, size, size);
  return crop;
}

Image warp(const Image& image, const Affine& to_output, int width, int height) {
  Image result(width, height);
  const Affine source = to_output.inverse();
  // Positions have 32 fractional bits, so a view that reaches this far cannot be walked; it would
  // be black anyway.
  const double reach = (std::abs(source.xx) + std::abs(source.yx)) * width +
                       (std::abs(source.xy) + std::abs(source.yy)) * height +
                       std::abs(source.shift.x) + std::abs(source.shift.y);
  if (!(reach < 1e9)) return result;
  prefetch_view(image, source, width, height);
  const auto fixed = [](double value) { return std::llround(value * 0x1p32); };
  const int64_t step_x = fixed(source.xx), step_y = fixed(source.yx), stride = 3L * image.width;
  const int columns = image.width, rows = image.height;
  const uint8_t* pixels = image.pixels.data();
  for (int row = 0; row < height; ++row) {
    const Point start = source(Point{0, static_cast<double>(row)}) + Point{0x1p-9, 0x1p-9};
    int64_t at_x = fixed(start.x), at_y = fixed(start.y);
    uint8_t* out = result.at(0, row);
    for (int i = 0; i < width; ++i, at_x += step_x, at_y += step_y, out += 3) {
      const int64_t x = at_x >> 32, y = at_y >> 32;
      uint64_t top = 0, bottom = 0;
      if (x >= 0 && x + 2 < columns && y >= 0 && y + 1 < rows) [[likely]] {
        std::memcpy(&top, pixels + y * stride + 3 * x, 8);
        std::memcpy(&bottom, pixels + (y + 1) * stride + 3 * x, 8);
      } else if (x >= -1 && x < columns && y >= -1 && y < rows) {
        top = two_pixels_or_black(image, x, y);
        bottom = two_pixels_or_black(image, x, y + 1);
      } else {
        continue;
      }
      blend(top, bottom, at_x >> 24 & 255, at_y >> 24 & 255, out);
    }
  }
  return result;
}

}  // namespace ppap
