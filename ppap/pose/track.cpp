#include "ppap/pose/track.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ppap/common/progress.h"
#include "ppap/pose/batches.h"
#include "tensor/ranks.h"

namespace ppap::pose {
namespace {

/// A pose that scores this much ends a search.
constexpr double sure_score = 0.55;
/// A box's side over that of its keypoints, as labels have it.
constexpr double box_margin = 1.15;
/// Windows are the whole picture, then halves and quarters of its longer side.
constexpr int search_levels = 3;
/// While an animal is away, the smallest windows take turns over so many frames.
constexpr int sweep_frames = 4;
/// A track that is not sure is compared with a new search this often, in case it sits on a rock.
constexpr int doubt_frames = 30;

double score_of(const Sighting& seen) { return seen.head.score; }

Box square(Point centre, double side) {
  return {centre.x - side / 2, centre.y - side / 2, side, side};
}

/// The box around the keypoints that were found. Its size changes only by steps, so that it cannot
/// collapse onto one body part.
Box next_box(const Sighting& seen, const Image& picture) {
  Pose found = seen.pose;
  const double floor = 0.3 * std::ranges::max(found, {}, &Keypoint::score).score;
  std::erase_if(found, [&](const Keypoint& point) { return !(point.score > floor); });
  if (found.size() < 2) return seen.head.box;
  const Box tight = bounds(found);
  const double old = seen.head.box.longer_side();
  const double side = std::clamp(box_margin * tight.longer_side(), 0.5 * old, 1.5 * old);
  return square({std::clamp<double>(tight.centre().x, 0, picture.width),
                 std::clamp<double>(tight.centre().y, 0, picture.height)},
                std::clamp(side, 16.0, 16 + box_margin * std::max(picture.width, picture.height)));
}

/// Reframes until the box stays put. A distant view scores as well as a close one though it is less
/// exact, so a small drop is accepted.
Sighting settle(const Predictor& predictor, const Image& picture, Sighting seen) {
  for (int round = 0; round < 4; ++round) {
    const Box &old = seen.head.box, box = next_box(seen, picture);
    const Point shift = 1 / box.width * (box.centre() - old.centre());
    const double growth = std::abs(std::log(box.width / old.longer_side()));
    if (std::hypot(shift.x, shift.y) < 0.08 && growth < 0.12) break;
    Sighting closer = look(predictor, picture, {box})[0];
    if (score_of(closer) < 0.8 * score_of(seen)) break;
    seen = std::move(closer);
  }
  return seen;
}

/// Overlapping squares of `side` that cover the picture.
std::vector<Box> windows(const Image& picture, double side) {
  const auto centres = [&](double extent) {
    const int steps = std::ceil((extent - side) / (0.6 * side));
    std::vector<double> places{steps > 0 ? side / 2 : extent / 2};
    for (int i = 1; i <= steps; ++i) places.push_back(side / 2 + (extent - side) * i / steps);
    return places;
  };
  std::vector<Box> boxes;
  for (const double y : centres(picture.height)) {
    for (const double x : centres(picture.width)) boxes.push_back(square({x, y}, side));
  }
  return boxes;
}

/// From large windows to small ones, until a pose is sure. With a `turn`, only that share of the
/// smallest windows is tried.
Sighting search_picture(const Predictor& predictor, const Image& picture,
                        std::optional<int64_t> turn = {}) {
  std::optional<Sighting> best;
  double side = std::max(picture.width, picture.height);
  for (int level = 0; level < search_levels; ++level, side /= 2) {
    std::vector<Box> boxes = windows(picture, side);
    if (turn && level == search_levels - 1) {
      int64_t place = *turn;
      std::erase_if(boxes, [&](const Box&) { return place++ % sweep_frames != 0; });
    }
    std::vector<Sighting> found = look(predictor, picture, boxes);
    std::ranges::stable_sort(found, std::greater{}, score_of);
    found.resize(std::min<size_t>(found.size(), 2));
    for (Sighting& seen : found) {
      seen = settle(predictor, picture, std::move(seen));
      if (!best || score_of(seen) > score_of(*best)) best = std::move(seen);
      if (score_of(*best) >= sure_score) return *best;
    }
  }
  return best.value_or(Sighting{});
}

}  // namespace

std::vector<Sighting> look(const Predictor& predictor, const Image& picture,
                           const std::vector<Box>& boxes) {
  const CropConfig& crop = predictor.crop();
  std::vector<Sighting> found;
  while (found.size() < boxes.size()) {
    const size_t first = found.size();
    std::vector<Frame> frames(std::min<size_t>(predictor.batch(), boxes.size() - first));
    std::vector<Image> crops(frames.size());
    parallel_for(std::ssize(frames), [&](int64_t i) {
      frames[i] = crop.frame(boxes[first + i]);
      crops[i] = crop.crop(picture, frames[i]);
    });
    for (Pose& pose : predictor.poses(stack_crops(crops), frames)) {
      double score = 0;
      for (const Keypoint& point : pose) score += point.score > 0 ? point.score / pose.size() : 0;
      found.push_back({{.box = boxes[found.size()], .score = score}, std::move(pose)});
    }
  }
  return found;
}

std::optional<Sighting> follow(const Predictor& predictor, const Image& picture,
                               const FramePoses& previous, double min_score) {
  const int64_t frame = previous.index + 1;
  Sighting seen;
  if (previous.animals.empty()) {
    seen = search_picture(predictor, picture, frame > 0 ? std::optional(frame) : std::nullopt);
  } else {
    const Sighting& last = previous.animals[0];
    seen = settle(predictor, picture, look(predictor, picture, {next_box(last, picture)})[0]);
    const bool slipped = score_of(seen) < std::max(min_score, 0.5 * score_of(last));
    if (slipped || (score_of(seen) < sure_score && frame % doubt_frames == 0)) {
      Sighting other = search_picture(predictor, picture);
      if (score_of(other) > (slipped ? 1 : 1.25) * score_of(seen)) seen = std::move(other);
    }
  }
  return score_of(seen) >= min_score ? std::optional(std::move(seen)) : std::nullopt;
}

std::vector<Prediction> search(const Predictor& predictor, const PoseSet& set,
                               const std::vector<int>& pictures, Findings& findings) {
  Progress progress("search", std::ssize(pictures), "pictures");
  std::vector<Prediction> predictions;
  for (const int picture : pictures) {
    try {
      auto [head, pose] = search_picture(predictor, read_image(set.images[picture].path));
      predictions.push_back({picture, 0, std::move(pose), head.score, head.box});
    } catch (const InputError& error) {
      findings.problems.emplace_back(error.what());
    }
    progress.advance();
  }
  return predictions;
}

Predictor::Evaluation evaluate_without_boxes(const Predictor& predictor, const PoseSet& set) {
  std::map<int, std::vector<const Instance*>> animals;
  for (const int i : set.usable()) animals[set.instances[i].image].push_back(&set.instances[i]);
  std::vector<int> pictures;
  pictures.reserve(animals.size());
  for (const auto& [picture, instances] : animals) pictures.push_back(picture);
  const ranks::Share own = ranks::share(std::ssize(pictures));
  const auto first = pictures.begin() + own.first;

  Findings findings;
  const auto found = search(predictor, set, {first, first + own.count}, findings);
  findings.reject_problems();
  Predictor::Evaluation result{gather_predictions(found, set.skeleton.size())};
  // The model does not tell species apart, so a pose takes that of the animal that it lies on.
  for (Prediction& one : result.predictions) {
    const auto shared = [&](const Instance* animal) {
      return overlap(animal->box, one.box).area();
    };
    one.category = std::ranges::max(animals[one.image], {}, shared)->category;
  }
  result.scores = score_predictions(set, result.predictions);
  return result;
}

}  // namespace ppap::pose
