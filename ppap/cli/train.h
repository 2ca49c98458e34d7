// Starting a pose run, for `train` and `demo`.
#pragma once

#include "ppap/cli/command.h"
#include "ppap/pose/training.h"

namespace ppap::cli {

/// Checks the data and trains a new run in `out`. `epochs`, if not 0, rescales the recipe's
/// schedule. `started` is when the command began, by now().
pose::Outcome start_run(const fs::path& out, pose::Recipe recipe, pose::RunSettings settings,
                        int epochs, const Compute& compute, double started);

}  // namespace ppap::cli
