// From a box to the model's square input and its targets, and from heatmap peaks back.
#pragma once

#include <span>

#include "data/image.h"
#include "data/pose_data.h"

namespace ppap {

/// How positions become heatmaps. Plain rounds them to a cell; DARK and UDP keep the fraction.
enum class Coding { plain, dark, udp };

/// The square of the picture that a crop shows.
struct Frame {
  Point centre;
  double side = 0, degrees = 0;
  bool mirrored = false;
};

/// Decoding reads a square of this many cells around each maximum.
constexpr int kPeakWindow = 15;

struct CropConfig {
  int size = 256, heatmap_size = 64;
  double padding = 1.25;
  Coding coding = Coding::plain;
  double sigma = 2;  // of the targets, in cells

  /// A target is exp(-|cell - centre|^2 / (2 sigma^2)) at the cells that lie, on both axes, within
  /// this distance of trunc(centre + 0.5), and 0 elsewhere.
  int target_radius() const {
    return coding == Coding::dark ? 2 * heatmap_size : static_cast<int>(3 * sigma);
  }
  /// The columns by which the flip test moves the mirrored crop's maps right, once mirrored back.
  int flip_shift() const { return coding == Coding::udp ? 0 : 1; }

  Frame frame(const Box& box) const { return {box.centre(), padding * box.longer_side()}; }
  Affine to_crop(const Frame& frame) const;
  Image crop(const Image& image, const Frame& frame) const {
    return warp(image, to_crop(frame), size, size);
  }
  /// A point of the crop as the centre of its target, in cells.
  Point target_centre(Point in_crop) const;

  /// The keypoint, in the picture, of a heatmap whose first maximum is at cell (x, y). `window` is
  /// [kPeakWindow, kPeakWindow] around that cell, with zeros outside the map.
  Keypoint decode(int x, int y, std::span<const float> window, const Frame& frame) const;
};

/// The defaults are the paper's. n stands for a fresh standard normal.
struct Augmentation {
  double shift_chance = 0.3, shift = 0.2;  // of the box's size; drawn once for each instance
  double flip_chance = 0.5;
  double half_body_chance = 0.3;
  double scale = 0.5;                           // side *= 1 + scale * clip(n, -1, 1)
  double rotation_chance = 0.6, rotation = 40;  // degrees = rotation * clip(n, -2, 2)

  // For prediction without boxes. The paper uses none of these.
  double jitter = 0;                   // centre += jitter * side * n, on each axis
  double loose_chance = 0, loose = 3;  // side *= loose^uniform; the old frame lies anywhere inside
  double empty_chance = 0;             // a part of the picture with no animal, and all-zero targets

  /// Gentler, for short runs.
  static Augmentation light() { return {.half_body_chance = 0, .scale = 0.2, .rotation = 20}; }
};

struct Sample {
  Frame frame;
  Image crop;                  // [size, size, 3]
  std::vector<float> points;   // [K, 2]: x and y in crop pixels, 0 where unlabelled
  std::vector<float> centres;  // [K, 2]: the targets' centres in cells
  std::vector<float> weights;  // [K]: 0 if unlabelled or if the target misses the map, else 1
};

/// The augmented view of `set.instances[instance]`, whose picture is `image`. It depends on seed,
/// epoch and instance alone.
Sample training_sample(const PoseSet& set, int instance, const Image& image, const CropConfig& crop,
                       const Augmentation& augmentation, uint64_t seed, int epoch);

}  // namespace ppap
