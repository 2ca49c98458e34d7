// ppap gradcheck: the op table's checks, on the user's own machine.
#include "autograd/table/table.h"
#include "ppap/cli/command.h"
#include "ppap/cli/model_rows.h"

namespace ppap::cli {
namespace {

void check(const std::vector<std::string>& names, const Common& common) {
  for (const table::Row& row : model_rows()) table::rows().push_back(row);
  std::vector<table::Row> rows = names.empty() ? table::rows() : std::vector<table::Row>();
  for (const std::string& name : names) rows.push_back(table::find_row(name));
  const auto [device, dtype] = common.compute();
  const auto settings = table::every_usage(device, dtype);

  std::vector<std::string> passed, failed;
  std::string text = fmt::format("{:<20}{:>6}{:>16}{:>18}\n", "name", "cases", "gradient error",
                                 fmt::format("{} against f64", name_of(dtype)));
  for (const table::Row& row : rows) {
    Verdict verdict = table::check_gradients(row);
    const Verdict kernels = table::compare_with_f64(row, settings);
    text += fmt::format("{:<20}{:>6}{:>16.1e}{:>18.1e}", row.name, row.cases.size(), verdict.error,
                        kernels.error);
    verdict.merge(kernels);
    text += row.is_model && dtype == DType::bf16 ? " (f32)" : "";
    text += verdict.passed() ? "\n" : "  FAILED\n";
    if (!verdict.passed()) say("{}", verdict.failure);
    (verdict.passed() ? passed : failed).push_back(row.name);
  }
  text += fmt::format("{} passed, {} failed\n", passed.size(), failed.size());
  common.print(Json::object({{"passed", passed}, {"failed", failed}}), text);
  require(failed.empty(), "{} of {} checks failed", failed.size(), rows.size());
}

void add_gradcheck(Command ppap) {
  const Command command =
      ppap.add("gradcheck", "Check gradients against finite differences, and kernels against f64");
  auto& names = command.keep<std::vector<std::string>>();
  command.option("NAME", names, "Ops, layers, losses or models, such as conv2d; by default all");
  command.run([&](const Common& common) { check(names, common); });
}

const Registration registration(100, add_gradcheck);

}  // namespace
}  // namespace ppap::cli
