#include "data/draw.h"

#include <cstring>

#include "data/paint.h"

namespace ppap {
namespace {

constexpr Colour kLeft{40, 220, 90}, kRight{255, 140, 20}, kMiddle{60, 160, 255}, kRim{20, 20, 20};

}  // namespace

void draw_pose(Image& image, const Pose& pose, const Skeleton& skeleton, double threshold) {
  Pose shown = pose;
  for (Keypoint& point : shown) point.score = point.score > threshold;
  std::vector<const Colour*> colours(pose.size(), &kMiddle);
  for (const auto& [left, right] : skeleton.flip_pairs) {
    colours[left] = &kLeft;
    colours[right] = &kRight;
  }
  const double extent =
      std::min<double>(bounds(shown).longer_side(), std::max(image.width, image.height));
  const double line = std::max(0.8, extent / 250), dot = 2.6 * line;
  for (const auto& [a, b] : skeleton.edges) {
    if (!shown[a].labelled() || !shown[b].labelled()) continue;
    const Colour* colour = colours[a] == &kMiddle ? colours[b] : colours[a];
    if (colours[b] != &kMiddle && colours[b] != colour) colour = &kMiddle;
    paint(image, {shown[a], shown[b], line, line}, *colour);
  }
  for (size_t k = 0; k < shown.size(); ++k) {
    if (!shown[k].labelled()) continue;
    paint(image, {shown[k], shown[k], dot + line, dot + line}, kRim);
    paint(image, {shown[k], shown[k], dot, dot}, *colours[k]);
  }
}

void draw_box(Image& image, const Box& box) {
  const double right = box.x + box.width, bottom = box.y + box.height;
  const Point corners[] = {{box.x, box.y}, {right, box.y}, {right, bottom}, {box.x, bottom}};
  const double line = std::max(0.5, std::max(image.width, image.height) / 1200.0);
  for (int i = 0; i < 4; ++i)
    paint(image, {corners[i], corners[(i + 1) % 4], line, line}, Colour{255, 255, 255});
}

Image pose_tile(const Image& image, const Box& box, const Pose& pose, const Skeleton& skeleton,
                double threshold, int size, const Pose& labels) {
  // Warping does not filter, so a large view is warped at a multiple of the size and then shrunk.
  const double side = 1.2 * std::max(1.0, box.longer_side());
  const int fine = size * static_cast<int>(std::clamp(std::ceil(side / size), 1.0, 4.0));
  const auto view = [&](int pixels) {
    const double scale = pixels / side, middle = (pixels - 1) / 2.0;
    return Affine{scale, 0, 0, scale, Point{middle, middle} - scale * box.centre()};
  };
  Image tile = resize(warp(image, view(fine), fine, fine), size, size);
  for (size_t k = 0; k < labels.size(); ++k) {
    if (!labels[k].labelled()) continue;
    paint(tile, {view(size)(pose[k]), view(size)(labels[k]), 0.6, 1.6}, Colour{255, 30, 30});
  }
  draw_pose(tile, view(size)(pose), skeleton, threshold);
  return tile;
}

Image contact_sheet(const std::vector<Image>& tiles, int columns) {
  constexpr int kGap = 4;
  const int count = tiles.size();
  columns = std::max(1, std::min(columns, count));
  int width = kGap, height = kGap;
  for (const Image& tile : tiles) {
    width = std::max(width, tile.width + kGap);
    height = std::max(height, tile.height + kGap);
  }
  Image sheet(columns * width + kGap, (count + columns - 1) / columns * height + kGap);
  std::ranges::fill(sheet.pixels, 255);
  for (int i = 0; i < count; ++i) {
    for (int y = 0; y < tiles[i].height; ++y) {
      std::memcpy(sheet.at(i % columns * width + kGap, i / columns * height + kGap + y),
                  tiles[i].at(0, y), 3 * tiles[i].width);
    }
  }
  return sheet;
}

}  // namespace ppap
