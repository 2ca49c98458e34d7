// ppap bench op: the time of one op at any shape.
#include "autograd/table/timing.h"
#include "ppap/cli/command.h"
#include "ppap/common/settings.h"

namespace ppap::cli {
namespace {

struct Arguments {
  std::string name;
  std::vector<std::string> inputs;
  double seconds = 0.5;
};

/// The inputs are the user's, so an op that refuses them is a usage error.
void try_inputs(const table::Row& row, const std::string& inputs, const table::Setting& setting) {
  try {
    table::Case(row, inputs, setting).forward();
  } catch (const Error& error) {
    reject("{} cannot take '{}': {}\nIt takes, for example: {}", row.name, inputs, error.what(),
           row.cases.front());
  }
}

void time_op(const Arguments& in, const Common& common) {
  const table::Row& row = table::find_row(in.name);
  const auto& own = row.bench.empty() ? row.cases : row.bench;
  std::vector<std::string> lines(own.begin(), own.end());
  if (!in.inputs.empty()) lines = {join(in.inputs, " ")};
  const auto [device, dtype] = common.compute();
  const table::Setting setting{device, dtype};

  std::vector<Json> timings;
  std::string text;
  for (const std::string& inputs : lines) {
    try_inputs(row, inputs, setting);
    text += fmt::format("{} {}\n", row.name, inputs);
    for (const table::Pass& pass : table::passes_of(inputs)) {
      const table::Timing timing = table::Timer(row, inputs, setting, pass).median(in.seconds);
      text += fmt::format("  {:<9}{}\n", pass.name, timing.str());
      timings.push_back(Json::object({{"inputs", inputs},
                                      {"pass", pass.name},
                                      {"seconds", timing.seconds},
                                      {timing.unit, timing.rate},
                                      {"share_of_peak", timing.share}}));
    }
  }
  common.print(
      Json::object({{"timings", timings}, {"device", device.str()}, {"precision", name_of(dtype)}}),
      text);
}

void add_bench_op(Command ppap) {
  const Command op =
      ppap.add("bench", "Measure speed")
          .add("op", "Time one op or layer, as a share of the device's measured peak");
  auto& in = op.keep<Arguments>();
  op.option("NAME", in.name, "An op, layer or loss, such as conv2d").required();
  op.option("INPUTS", in.inputs,
            "Such as 'x=[64,768] weight=[512,768]:weight'; by default the op's usual shapes");
  op.option("--seconds", in.seconds, "To spend on each pass").range(0, 3600);
  op.run([&in](const Common& common) { time_op(in, common); });
}

const Registration registration(110, add_bench_op);

}  // namespace
}  // namespace ppap::cli
