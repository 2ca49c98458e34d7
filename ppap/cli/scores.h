// What the commands that read labels and score poses all print.
#pragma once

#include "data/metrics.h"
#include "ppap/cli/command.h"

namespace ppap::cli {

/// AP, AP50, AP75, APM, APL, AR, PCK and instances; pooled PCK and pixel error; and the lists
/// `species` and `keypoints`.
Json scores_json(const Scores& scores);
std::string scores_text(const Scores& scores);

inline void print_scores(const Common& common, const Scores& scores) {
  common.print(scores_json(scores), scores_text(scores));
}

/// Prints the warnings, then throws an InputError if there is any problem.
void report_findings(const Findings& findings);

}  // namespace ppap::cli
