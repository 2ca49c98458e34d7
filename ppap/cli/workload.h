// A pose model's step on random weights and inputs, for the commands that measure one.
#pragma once

#include "nn/params.h"
#include "ppap/cli/command.h"

namespace ppap::cli {

struct Workload {
  std::string recipe = "default", mode = "train";
  int batch = 0;  // 0: the recipe's
  std::vector<std::string> assignments;

  void add_options(Command command);

  struct Built {
    const Params& params;
    int batch;
    /// One update, or one pass from crops to keypoints without the flip test.
    std::function<void()> step;
  };
  /// Builds the model, and hands it to `measure`.
  void run(const Common& common, const std::function<void(const Built&)>& measure) const;
};

}  // namespace ppap::cli
