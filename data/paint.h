// The one shape that poses and generated animals are painted with.
#pragma once

#include <algorithm>
#include <cmath>

#include "data/image.h"

namespace ppap {

/// Channels run from 0 to 255.
struct Colour {
  double red = 0, green = 0, blue = 0;
};
inline Colour operator*(double gain, Colour c) {
  return {gain * c.red, gain * c.green, gain * c.blue};
}
inline Colour mix(Colour a, Colour b, double share) {
  return {a.red + share * (b.red - a.red), a.green + share * (b.green - a.green),
          a.blue + share * (b.blue - a.blue)};
}

inline void paint_pixel(uint8_t* pixel, Colour colour, double cover = 1) {
  for (const double channel : {colour.red, colour.green, colour.blue}) {
    *pixel = std::lrint(*pixel + cover * (std::clamp(channel, 0.0, 255.0) - *pixel));
    ++pixel;
  }
}

/// A line with round ends, whose radius changes along it. With equal ends it is a disc.
struct Stroke {
  Point from, to;
  double from_radius, to_radius;
};

/// Paints `stroke` with soft edges. `shade(pixel, offset)` gives the colour, where `offset` is the
/// pixel's place relative to the stroke's axis, in radii.
template <class Shade>
void paint(Image& image, const Stroke& stroke, const Shade& shade) {
  const auto& [from, to, from_radius, to_radius] = stroke;
  const Point axis = to - from;
  const double reach = std::max(from_radius, to_radius) + 1, length2 = dot(axis, axis) + 1e-9;
  if (!std::isfinite(length2)) return;
  const auto within = [](double value, int size) {
    return static_cast<int>(std::clamp<double>(value, 0, size));
  };
  const int left = within(std::min(from.x, to.x) - reach, image.width);
  const int right = within(std::max(from.x, to.x) + reach + 1, image.width);
  const int top = within(std::min(from.y, to.y) - reach, image.height);
  const int bottom = within(std::max(from.y, to.y) + reach + 1, image.height);
  for (int y = top; y < bottom; ++y) {
    for (int x = left; x < right; ++x) {
      const Point pixel{static_cast<double>(x), static_cast<double>(y)};
      const double along = std::clamp(dot(pixel - from, axis) / length2, 0.0, 1.0);
      const Point offset = pixel - from - along * axis;
      const double radius = from_radius + along * (to_radius - from_radius);
      if (dot(offset, offset) >= (radius + 0.5) * (radius + 0.5)) continue;
      const double cover = std::min(1.0, radius + 0.5 - std::sqrt(dot(offset, offset)));
      paint_pixel(image.at(x, y), shade(pixel, 1 / (radius + 0.5) * offset), cover);
    }
  }
}

inline void paint(Image& image, const Stroke& stroke, Colour colour) {
  paint(image, stroke, [colour](Point, Point) { return colour; });
}

}  // namespace ppap
