// What a reader found wrong with its files, gathered so that one pass reports all of it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/error.h"

namespace ppap {

struct Findings {
  std::vector<std::string> problems;  // stop training: a missing image, contradictory labels
  std::vector<std::string> warnings;  // something was safely inferred or repaired

  /// Throws an InputError that lists the problems, if there is any.
  void reject_problems() const;
};

/// Adds findings about one file. A repeated warning stays one line, with a count.
class FileNotes {
 public:
  FileNotes(std::string file, Findings& findings) : file_(std::move(file)), findings_(findings) {}
  void problem(const std::string& place, const std::string& what);
  void warn(const std::string& place, const std::string& what);

 private:
  struct Repeats {
    std::string first_place;
    size_t index = 0;
    int count = 0;
  };
  std::string file_;
  Findings& findings_;
  std::map<std::string, Repeats> seen_;
};

/// Runs `action`, and puts `place` before the message of an InputError that it throws.
template <class Action>
auto within(const std::string& place, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  }
}

}  // namespace ppap
