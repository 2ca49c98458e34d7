#include "data/crop.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "data/purpose.h"
#include "tensor/error.h"

namespace ppap {
namespace {

constexpr int kReach = kPeakWindow / 2, kBlurReach = 5;

// The cells around a heatmap's maximum, addressed by their offsets from it.
struct Peak {
  int x, y, map_size;
  std::span<const float> window;

  double at(int dx, int dy) const { return window[(dy + kReach) * kPeakWindow + dx + kReach]; }
  bool is_interior(int margin) const {
    return x > 1 && y > 1 && x < map_size - margin && y < map_size - margin;
  }

  // Gaussian blur of 11 taps and sigma 2. Past the map's edge it sees zeros, or a mirror image.
  double blurred(int dx, int dy, bool mirror_edges) const {
    static const auto taps = [] {
      std::array<double, 2 * kBlurReach + 1> weights{};
      double total = 0;
      for (int i = -kBlurReach; i <= kBlurReach; ++i) {
        total += weights[i + kBlurReach] = std::exp(-i * i / 8.0);
      }
      for (double& weight : weights) weight /= total;
      return weights;
    }();
    const auto offset = [&](int centre, int by) {
      if (!mirror_edges) return by;
      const int last = map_size - 1;
      return std::clamp(last - std::abs(last - std::abs(centre + by)) - centre, -kReach, kReach);
    };
    double sum = 0;
    for (int j = -kBlurReach; j <= kBlurReach; ++j) {
      for (int i = -kBlurReach; i <= kBlurReach; ++i) {
        sum +=
            taps[i + kBlurReach] * taps[j + kBlurReach] * at(offset(x, dx + i), offset(y, dy + j));
      }
    }
    return sum;
  }
};

// The step to the top of a quadratic: -Hessian^-1 * gradient.
Point newton_step(Point gradient, double xx, double xy, double yy) {
  const double determinant = xx * yy - xy * xy;
  if (determinant == 0 || !std::isfinite(determinant)) return {};
  return -1 / determinant *
         Point{yy * gradient.x - xy * gradient.y, xx * gradient.y - xy * gradient.x};
}

// A quarter of a cell towards the higher neighbour.
Point refine_plain(const Peak& peak) {
  if (!peak.is_interior(1)) return {};
  const auto sign = [](double value) { return static_cast<double>((value > 0) - (value < 0)); };
  return 0.25 * Point{sign(peak.at(1, 0) - peak.at(-1, 0)), sign(peak.at(0, 1) - peak.at(0, -1))};
}

// The logarithm of a Gaussian is a quadratic. DARK's rescaling after the blur would only add a
// constant to it.
Point refine_dark(const Peak& peak) {
  if (!peak.is_interior(2)) return {};
  const auto h = [&](int dx, int dy) {
    return std::log(std::max(peak.blurred(dx, dy, false), 1e-10));
  };
  const double top = h(0, 0);
  return newton_step(
      {(h(1, 0) - h(-1, 0)) / 2, (h(0, 1) - h(0, -1)) / 2}, (h(2, 0) - 2 * top + h(-2, 0)) / 4,
      (h(1, 1) - h(1, -1) - h(-1, 1) + h(-1, -1)) / 4, (h(0, 2) - 2 * top + h(0, -2)) / 4);
}

Point refine_udp(const Peak& peak) {
  const auto h = [&](int dx, int dy) {
    dx = std::clamp(peak.x + dx, 0, peak.map_size - 1) - peak.x;
    dy = std::clamp(peak.y + dy, 0, peak.map_size - 1) - peak.y;
    return std::log(std::clamp(peak.blurred(dx, dy, true), 0.001, 50.0));
  };
  constexpr double kEpsilon = 1.19e-7;
  const double top = h(0, 0), left = h(-1, 0), right = h(1, 0), up = h(0, -1), down = h(0, 1);
  return newton_step({(right - left) / 2, (down - up) / 2}, right - 2 * top + left + kEpsilon,
                     (h(1, 1) + h(-1, -1) + 2 * top - right - left - down - up) / 2,
                     down - 2 * top + up + kEpsilon);
}

// UDP measures in gaps between pixel centres, of which there is one fewer than pixels.
double extent(const CropConfig& config, int pixels) {
  return config.coding == Coding::udp ? pixels - 1 : pixels;
}

// Moves the frame to the upper or the lower body, if that has enough labelled points.
void frame_half_body(Frame& frame, const Pose& pose, const Skeleton& skeleton, Rng& rng) {
  Pose upper, lower;
  for (int k = 0; k < skeleton.size(); ++k) {
    if (!pose[k].labelled()) continue;
    (std::ranges::contains(skeleton.upper_body, k) ? upper : lower).push_back(pose[k]);
  }
  const bool take_upper = (rng.normal() < 0.5 && upper.size() > 2) || lower.size() <= 2;
  const Pose& half = take_upper ? upper : lower;
  const double side = 1.5 * bounds(half).longer_side();
  if (side == 0) return;
  frame.side = side;
  frame.centre = {};
  for (const Keypoint& point : half) frame.centre = frame.centre + 1.0 / half.size() * point;
}

// Frames the animal as a search or a tracker would: off centre, and sometimes from afar.
void loosen(Frame& frame, const Augmentation& augmentation, Rng& rng) {
  const double side = frame.side;
  if (rng.chance(augmentation.loose_chance)) {
    frame.side *= std::pow(augmentation.loose, rng.uniform(0, 1));
  }
  for (double* axis : {&frame.centre.x, &frame.centre.y}) {
    *axis += (frame.side - side) * rng.uniform(-0.5, 0.5);
    *axis += augmentation.jitter * side * rng.normal();
  }
}

// Moves the frame to where it shows no keypoint and little of any animal's box, if it can.
bool frame_background(Frame& frame, const PoseSet& set, int picture, const Image& image, Rng& rng) {
  std::vector<const Instance*> animals;
  for (const Instance& other : set.instances) {
    if (other.image == picture) animals.push_back(&other);
  }
  for (int attempt = 0; attempt < 30; ++attempt) {
    const double side = frame.side * std::pow(2, rng.uniform(-2, 1));
    const Point centre{rng.uniform(0, image.width), rng.uniform(0, image.height)};
    const Box view{centre.x - side / 2, centre.y - side / 2, side, side};
    const auto shows = [&](const Instance* animal) {
      return overlap(view, animal->box).area() > 0.2 * animal->box.area() ||
             std::ranges::any_of(animal->pose, [&](const Keypoint& point) {
               return point.labelled() && view.contains(point);
             });
    };
    if (std::ranges::any_of(animals, shows)) continue;
    frame = {centre, side, 0, frame.mirrored};
    return true;
  }
  return false;
}

}  // namespace

Affine CropConfig::to_crop(const Frame& frame) const {
  const double span = extent(*this, size), angle = frame.degrees * std::numbers::pi / 180;
  const double cos = std::cos(angle) * span / frame.side, sin = std::sin(angle) * span / frame.side;
  const double mirror = frame.mirrored ? -1 : 1;
  Affine map{cos * mirror, sin, -sin * mirror, cos};
  map.shift = Point{span / 2, span / 2} - map(frame.centre);
  return map;
}

Point CropConfig::target_centre(Point in_crop) const {
  const Point cell = extent(*this, heatmap_size) / extent(*this, size) * in_crop;
  return coding == Coding::plain ? Point{std::trunc(cell.x + 0.5), std::trunc(cell.y + 0.5)} : cell;
}

Keypoint CropConfig::decode(int x, int y, std::span<const float> window, const Frame& frame) const {
  require(window.size() == size_t{kPeakWindow} * kPeakWindow, "decode: the window has {} cells",
          window.size());
  const Peak peak{x, y, heatmap_size, window};
  const double confidence = peak.at(0, 0);
  Point cell{-1, -1};
  if (confidence > 0) {
    const auto refine = coding == Coding::plain  ? refine_plain
                        : coding == Coding::dark ? refine_dark
                                                 : refine_udp;
    cell = Point{static_cast<double>(x), static_cast<double>(y)} + refine(peak);
  }
  const Point in_crop = extent(*this, size) / extent(*this, heatmap_size) * cell;
  return {to_crop(frame).inverse()(in_crop), confidence};
}

Sample training_sample(const PoseSet& set, int instance, const Image& image, const CropConfig& crop,
                       const Augmentation& augmentation, uint64_t seed, int epoch) {
  const Skeleton& skeleton = set.skeleton;
  const Box box = set.crop_box(instance);
  Frame frame = crop.frame(box);
  Rng once(seed, kBoxShift, 0, instance), rng(seed, kAugmentation, epoch, instance);
  if (once.chance(augmentation.shift_chance)) {
    frame.centre.x += once.uniform(-1, 1) * augmentation.shift * box.width;
    frame.centre.y += once.uniform(-1, 1) * augmentation.shift * box.height;
  }
  Pose pose = set.instances[instance].pose;
  frame.mirrored = rng.chance(augmentation.flip_chance) && skeleton.mirror;
  if (frame.mirrored) {
    for (const auto& [left, right] : skeleton.flip_pairs) std::swap(pose[left], pose[right]);
  }
  if (rng.chance(augmentation.half_body_chance) && count_labelled(pose) > 8) {
    frame_half_body(frame, pose, skeleton, rng);
  }
  frame.side *= 1 + augmentation.scale * std::clamp(rng.normal(), -1.0, 1.0);
  if (rng.chance(augmentation.rotation_chance)) {
    frame.degrees = augmentation.rotation * std::clamp(rng.normal(), -2.0, 2.0);
  }

  Rng search(seed, kSearchViews, epoch, instance);
  if (search.chance(augmentation.empty_chance) &&
      frame_background(frame, set, set.instances[instance].image, image, search)) {
    // Every target counts, and lies so far away that its map is zero.
    const std::vector<float> nowhere(2 * pose.size(), -1000);
    return {frame, crop.crop(image, frame), nowhere, nowhere, std::vector<float>(pose.size(), 1)};
  }
  loosen(frame, augmentation, search);

  Sample sample{frame, crop.crop(image, frame)};
  const int reach = static_cast<int>(3 * crop.sigma);
  const auto touches_map = [&](double centre) {
    const double cell = std::trunc(centre + 0.5);
    return cell - reach < crop.heatmap_size && cell + reach + 1 >= 0;
  };
  for (const Keypoint& moved : crop.to_crop(frame)(pose)) {
    const Point point = moved.labelled() ? Point(moved) : Point{};
    const Point centre = crop.target_centre(point);
    sample.points.insert(sample.points.end(),
                         {static_cast<float>(point.x), static_cast<float>(point.y)});
    sample.centres.insert(sample.centres.end(),
                          {static_cast<float>(centre.x), static_cast<float>(centre.y)});
    sample.weights.push_back(moved.labelled() && touches_map(centre.x) && touches_map(centre.y));
  }
  return sample;
}

}  // namespace ppap
