// The op table's benchmarks on the CPU, each as a share of this machine's measured peak.
//
//   bench_ops --benchmark_filter='^linear/bf16'
//   bench_ops conv2d 'x=[8,32,32,64] filters=[64,3,3,64]:weight padding=1'
#include <benchmark/benchmark.h>

#include <chrono>
#include <cstdio>

#include "autograd/table/table.h"
#include "bench/peaks.h"
#include "tensor/threads.h"

namespace ppap::bench {
namespace {

using table::Case;
using table::Row;
using table::Usage;

struct Pass {
  const char* name;
  Usage usage;
  bool backward;
};

struct Job {
  const Row* row;
  std::string inputs;
  DType dtype;
  Pass pass;
  double peak;  // FLOP/s, or bytes/s for a row with no FLOPs

  /// FLOPs, or the least that must be moved: each tensor and each gradient once.
  double work(const Case& sample, const Tensor& output) const {
    if (row->flops) {
      const table::Flops flops = row->flops(sample, output);
      return pass.backward ? flops.backward : flops.forward;
    }
    double bytes = output.bytes();
    for (const auto& [name, x] : sample.inputs()) {
      if (!pass.backward) bytes += x.bytes();
      if (pass.backward && x.requires_grad()) bytes += grad(x) ? grad(x).bytes() : 0;
    }
    return bytes;
  }

  void operator()(benchmark::State& state) const {
    // Drawing large inputs is slow, and each job is called several times.
    static std::pair<std::string, TensorMap> drawn;
    const std::string key = row->name + inputs + name_of(dtype);
    Case sample(*row, inputs, {.dtype = dtype, .usage = pass.usage},
                drawn.first == key ? drawn.second : TensorMap());
    Tensor output = sample.forward();
    const Tensor dy = sample.seed_for(output);
    drawn = {key, sample.values()};

    using Clock = std::chrono::steady_clock;
    double seconds = 0;
    for ([[maybe_unused]] auto iteration : state) {
      for (const auto& [name, x] : sample.inputs()) {
        if (x.requires_grad()) clear_grad(x);
      }
      output = {};
      auto start = Clock::now();
      output = sample.forward();
      if (pass.backward) {
        start = Clock::now();
        backward(output, dy);
      }
      const double taken = std::chrono::duration<double>(Clock::now() - start).count();
      state.SetIterationTime(taken);
      seconds += taken;
    }
    const double rate = work(sample, output) * state.iterations() / seconds;
    state.SetLabel(fmt::format("{:6.1f} {}, {:3.0f}% of peak", rate / 1e9,
                               row->flops ? "GFLOP/s" : "GB/s", 100 * rate / peak));
  }
};

std::vector<Pass> passes_of(const Row& row, const std::string& inputs) {
  std::vector<Pass> passes{{"forward", Usage::plain, false}};
  if (inputs.find(":weight") != std::string::npos) {
    passes.push_back({"dX", Usage::rest_frozen, true});
    passes.push_back({"dW", Usage::first_frozen, true});
  } else if (Case(row, row.cases.front(), {}).forward().requires_grad()) {
    passes.push_back({"backward", Usage::plain, true});
  }
  return passes;
}

void add_jobs(const std::vector<Row>& rows) {
  const double bandwidth = peak_bandwidth();
  benchmark::AddCustomContext("kernels",
                              fmt::format("{}, {} threads", instruction_set(), thread_count()));
  benchmark::AddCustomContext("peak memory", fmt::format("{:.1f} GB/s", bandwidth / 1e9));
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const double flops = peak_flops(dtype);
    benchmark::AddCustomContext(fmt::format("peak {}", name_of(dtype)),
                                fmt::format("{:.0f} GFLOP/s", flops / 1e9));
    for (const Row& row : rows) {
      for (const char* inputs : row.bench) {
        for (const Pass& pass : passes_of(row, inputs)) {
          const auto name = fmt::format("{}/{}/{}/{}", row.name, name_of(dtype), pass.name, inputs);
          const Job job{&row, inputs, dtype, pass, row.flops ? flops : bandwidth};
          benchmark::RegisterBenchmark(name.c_str(), job)
              ->UseManualTime()
              ->Unit(benchmark::kMillisecond);
        }
      }
    }
  }
}

}  // namespace
}  // namespace ppap::bench

int main(int argc, char** argv) try {
  using namespace ppap;
  benchmark::Initialize(&argc, argv);
  require_input(argc == 1 || argc == 3, "usage: bench_ops [ROW INPUTS] [--benchmark_filter=REGEX]");
  std::vector<table::Row> rows = table::rows();
  if (argc == 3) {
    rows = {table::find_row(argv[1])};
    rows.front().bench = {argv[2]};
  }
  bench::add_jobs(rows);
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return dynamic_cast<const ppap::InputError*>(&error) ? 2 : 1;
}
