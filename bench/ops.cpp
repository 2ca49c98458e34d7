// The op table's benchmark shapes as Google Benchmark cases, named ROW/TYPE/PASS/INPUTS:
//   bench_ops --benchmark_filter='^linear/bf16'
#include <benchmark/benchmark.h>

#include "autograd/table/timing.h"

namespace {

using namespace ppap;
using namespace ppap::table;

void run(benchmark::State& state, const Row* row, const char* inputs, DType dtype, Pass pass) {
  Timer timer(*row, inputs, {.dtype = dtype}, pass);
  double seconds = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const double taken = timer.once();
    state.SetIterationTime(taken);
    seconds += taken;
  }
  const Timing timing = timer.timing(seconds / state.iterations());
  state.counters[timing.unit] = timing.rate;
  state.SetLabel(fmt::format("{:.0f}% of {:.0f}", 100 * timing.share, timing.rate / timing.share));
}

void add_cases(const Row& row) {
  for (const char* inputs : row.bench) {
    for (const Pass& pass : passes_of(inputs)) {
      for (const DType dtype : {DType::f32, DType::bf16}) {
        const auto name = fmt::format("{}/{}/{}/{}", row.name, name_of(dtype), pass.name, inputs);
        benchmark::RegisterBenchmark(name.c_str(), run, &row, inputs, dtype, pass)
            ->UseManualTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a fault should stop here
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("kernels", instruction_set());
  for (const Row& row : rows()) add_cases(row);
  benchmark::RunSpecifiedBenchmarks();
}
