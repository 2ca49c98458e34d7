// `ppap reproduce NAME` runs a published table's rows over seeds. A row is a ppap command, run in a
// process of its own, and its figures are keys of that command's --json result.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ppap/common/json.h"

namespace ppap::cli {

using Words = std::vector<std::string>;

struct TableRow {
  std::string name;
  /// Names the run's folder. Rows that give the same one share a training run.
  std::string run;
  /// Such as {"train", "--recipe", "tiny", "--data", data}. The runner adds --out, --seed, --json,
  /// and those of --epochs, --time, --batch, --clip, --set and the common flags that the user gave.
  Words train;
  /// key=value, each given to --set after the user's own.
  Words settings;
  /// If not empty, the figures come from this second command. "{run}" stands for the run's folder.
  Words score;
  /// The published percentage for each column. It may stop short, or hold NaN, where there is none.
  std::vector<double> published;
  /// If there are parts, the row runs them instead, and `combine` joins their results for a seed.
  std::vector<TableRow> parts;
  std::function<Json(const std::vector<Json>&)> combine;
};

struct Table {
  std::string title;
  Words columns;  // keys whose values are fractions
  std::vector<TableRow> rows;
  /// If not, the columns and the published figures are plain numbers.
  bool percentages = true;
};

struct TableRequest {
  fs::path data;
  std::string recipe;  // to use instead of each row's own; may be empty
};

/// Adds a table to `ppap reproduce`: `const TableRegistration table("pmpo-transfer", make);`
/// `make` throws an InputError if the request does not suit the table.
struct TableRegistration {
  TableRegistration(const std::string& name, std::function<Table(const TableRequest&)> make);
};

}  // namespace ppap::cli
