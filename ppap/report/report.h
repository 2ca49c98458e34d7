// report.html: one page that says how good a pose model is, and where it fails.
#pragma once

#include <optional>

#include "ppap/pose/predictor.h"

namespace ppap::report {

struct Subject {
  fs::path file;  // the model's; a log.csv beside it gives the curves
  const pose::Predictor& predictor;
  const pose::Predictor::Evaluation& evaluation;
  std::optional<Scores> without_boxes;
};

/// Several subjects, all evaluated on `set`, are shown side by side. The first chooses the cases.
void write_report(const fs::path& path, const PoseSet& set, const std::vector<Subject>& subjects);

/// A predicted keypoint that has a label.
struct Guess {
  double confidence, error;  // the error is in pixels
  bool right;                // as PCK counts it
};

/// The highest confidence, in hundredths, that keeps 95% of the right guesses.
double suggest_cutoff(const std::vector<Guess>& guesses);

}  // namespace ppap::report
