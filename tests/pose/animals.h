// A few generated animals in a folder of their own, and commands on them.
#pragma once

#include <algorithm>

#include "data/animals.h"
#include "ppap/common/settings.h"
#include "tests/cli/program.h"

namespace ppap::test {

inline std::string text_of(const fs::path& path) { return std::string(map_file(path).bytes); }

/// On one thread, as tests run side by side.
inline Outcome ppap(const Words& arguments, const std::function<void(int)>& meanwhile = {}) {
  return run_ppap(arguments + Words{"--threads", "1", "--device", "cpu", "--json"},
                  {"HF_HUB_OFFLINE=1"}, meanwhile);
}

/// The message with which a command is refused.
inline std::string refusal(const Words& arguments) {
  const Outcome outcome = ppap(arguments);
  CHECK_MESSAGE(outcome.status == 2, outcome.err);
  return outcome.err;
}

/// A column of log.csv, without its empty cells.
inline std::vector<double> logged(const fs::path& run, const std::string& name) {
  const std::string text = text_of(run / "log.csv");
  const std::vector<std::string> header = split_list(text.substr(0, text.find('\n')));
  const size_t column = std::ranges::find(header, name) - header.begin();
  std::vector<double> values;
  for (size_t at = text.find('\n') + 1; at < text.size(); at = text.find('\n', at) + 1) {
    const std::string cell = split_list(text.substr(at, text.find('\n', at) - at)).at(column);
    if (!cell.empty()) values.push_back(std::stod(cell));
  }
  return values;
}

struct Animals : TempDir {
  explicit Animals(int train = 6, int val = 3) { write_generated_animals(data, train, val); }

  Words training(const std::string& run) const {
    return {"train", "--recipe", fixture("pose/small.yaml"), "--data", data, "--out", path / run};
  }

  fs::path data = path / "data";
};

}  // namespace ppap::test
