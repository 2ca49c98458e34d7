// What `ppap clip` and `ppap prompt` share.
#pragma once

#include <array>

#include "ppap/cli/command.h"
#include "ppap/prompt/evaluate.h"

namespace ppap::cli {

/// Adds --clip and --vocabulary. `name` is the default.
struct ClipFlags {
  std::string name = default_clip;
  fs::path vocabulary;

  std::array<Option, 2> add_to(const Command& command);
  Clip open() const { return Clip::open(name, vocabulary); }
};

/// Refuses labels that are absent, empty or repeated.
void check_labels(const std::vector<std::string>& labels);

/// Classifies the pictures and prints each one's best labels, or under --json every score.
void print_classes(const Common& common, const prompt::Classifier& model,
                   const std::vector<fs::path>& pictures, ViewReader read,
                   const std::vector<std::string>& labels,
                   const std::vector<std::string>& templates);

}  // namespace ppap::cli
