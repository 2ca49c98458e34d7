// Runs the ppap program as a user would. Link test_program.
#pragma once

#include <functional>
#include <vector>

#include "ppap/common/json.h"
#include "tests/support.h"

namespace ppap::test {

struct Outcome {
  int status = 0;  // 128 + N if signal N ended it
  std::string out, err;

  /// What --json printed. Throws, quoting stderr, unless the status is 0.
  Json json() const;
};

/// Arguments, each a string or a path.
using Words = std::vector<fs::path>;

inline Words operator+(Words first, const Words& second) {
  first.append_range(second);
  return first;
}

/// `environment` has entries such as "HF_HUB_OFFLINE=1". `meanwhile` gets the process's id.
Outcome run_ppap(const Words& arguments, const std::vector<std::string>& environment = {},
                 const std::function<void(int)>& meanwhile = {});

/// A `meanwhile` that calls `action` with the command's process id, once the log of `run` has
/// gained a few rows and the file `awaited` is there.
std::function<void(int)> after_some_steps(const fs::path& run,
                                          const std::function<void(int)>& action,
                                          const char* awaited = "log.csv");

/// The `environment` that makes mpirun start `count` ranks. Empty in a build without MPI.
std::vector<std::string> as_ranks(int count);

}  // namespace ppap::test
