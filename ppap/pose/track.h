// Finding and following one animal with the pose model alone. The confidences say whether a crop
// shows an animal, and the keypoints say where to put the next crop.
#pragma once

#include <optional>

#include "data/tracks.h"
#include "ppap/pose/predictor.h"

namespace ppap::pose {

/// Below this score, by default, a video frame is taken to show no animal.
constexpr double default_min_score = 0.2;

/// The pose in each of `boxes`. Its score is the mean confidence of its keypoints.
std::vector<Sighting> look(const Predictor& predictor, const Image& picture,
                           const std::vector<Box>& boxes);

/// The animal in a video frame, unless it scores below `min_score`. `previous` is the result for
/// the frame before, and is all that a tracker remembers.
std::optional<Sighting> follow(const Predictor& predictor, const Image& picture,
                               const FramePoses& previous, double min_score);

/// The best pose in each of `pictures`, however low it scores. One that cannot be read becomes a
/// problem.
std::vector<Prediction> search(const Predictor& predictor, const PoseSet& set,
                               const std::vector<int>& pictures, Findings& findings);

/// Searches each labelled picture for one animal, and scores. Every rank calls it.
Predictor::Evaluation evaluate_without_boxes(const Predictor& predictor, const PoseSet& set);

}  // namespace ppap::pose
