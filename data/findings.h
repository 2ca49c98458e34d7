// What a reader found wrong with its files, gathered so that one pass reports all of it.
#pragma once

#include <string>
#include <vector>

namespace ppap {

struct Findings {
  std::vector<std::string> problems;  // stop training: a missing image, contradictory labels
  std::vector<std::string> warnings;  // something was safely inferred or repaired

  /// Throws an InputError that lists the problems, if there is any.
  void reject_problems() const;
};

}  // namespace ppap
