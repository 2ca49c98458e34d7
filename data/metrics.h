// OKS average precision and recall as pycocotools computes them, PCK, and error in pixels.
#pragma once

#include "data/predictions.h"

namespace ppap {

constexpr double kPckRadius = 0.05;
constexpr const char* kPckDefinition =
    "share of labelled points within 0.05 x the longer side of the box, averaged over keypoints";

/// Rates are fractions. One that has nothing to count is -1, as in pycocotools.
struct Scores {
  struct Species {
    std::string name;
    int instances = 0;
    double ap = -1, pck = -1;
  };
  struct Part {
    std::string name;
    int labelled = 0;
    double sigma = 0, pck = -1;
    double pixel_error = -1;  // the mean over labelled points that have a prediction
  };

  double ap = -1, ap50 = -1, ap75 = -1, ap_medium = -1, ap_large = -1, ar = -1;
  double pck = -1;         // see kPckDefinition
  double pck_pooled = -1;  // over all labelled points at once
  double pixel_error = -1;
  int instances = 0;  // labelled, and not crowds
  bool sigmas_known = false;
  std::vector<Species> species;  // those that have instances
  std::vector<Part> keypoints;
};

/// AP is a mean over species. For PCK, a prediction that does not name its instance takes the most
/// similar free one of its picture and species; an instance without a prediction is all wrong.
Scores score_predictions(const PoseSet& truth, const std::vector<Prediction>& predictions);

}  // namespace ppap
