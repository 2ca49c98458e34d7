// ppap bench step, and ppap bench peaks
#include <sys/resource.h>

#include "autograd/profiler.h"
#include "autograd/table/peaks.h"
#include "ppap/cli/workload.h"

namespace ppap::cli {
namespace {

struct Arguments {
  Workload workload;
  int warmup = 2, steps = 5;
};

/// For one step.
struct Cost {
  double seconds = 0, flops = 0;
};

/// Runs `steps`, and counts the arithmetic of one. Profiling would slow a GPU, and not see a
/// replay.
double counted_flops(const Workload::Built& model, int steps) {
  const Profiler profiler(model.params.device());
  for (int i = 0; i < steps; ++i) model.step();
  double flops = 0;
  for (const Profiler::Event& event : profiler.events()) flops += event.flops;
  return flops / steps;
}

/// Drop-path makes steps differ, so on a GPU, where only the first is counted, FLOPs are
/// approximate.
Cost measure(const Arguments& in, const Workload::Built& model) {
  const Device device = model.params.device();
  Cost cost;
  if (!device.is_cpu()) cost.flops = counted_flops(model, 1);
  for (int i = 0; i < in.warmup; ++i) model.step();
  device.runtime().synchronize();
  const double started = now();
  if (device.is_cpu()) {
    cost.flops = counted_flops(model, in.steps);
  } else {
    for (int i = 0; i < in.steps; ++i) model.step();
  }
  device.runtime().synchronize();
  cost.seconds = (now() - started) / in.steps;
  return cost;
}

/// On the CPU, of the whole process.
double peak_mebibytes(Device device) {
  if (!device.is_cpu()) return device.runtime().memory_use().peak / 1048576.0;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024.0;
}

void add_bench_step(Command ppap) {
  const Command step = ppap.add("bench", "Measure speed")
                           .add("step", "Time a pose model's steps, with random weights");
  auto& in = step.keep<Arguments>();
  in.workload.add_options(step);
  step.option("--steps", in.steps, "Steps to time").range(1, 1e9);
  step.option("--warmup", in.warmup, "Steps to run first, untimed").range(0, 1e9);

  step.allow_ranks();
  step.run([&in](const Common& common) {
    Json result;
    std::string text;
    in.workload.run(common, [&](const Workload::Built& model) {
      const Device device = model.params.device();
      const auto [seconds, flops] = measure(in, model);
      const double rate = model.batch / seconds, memory = peak_mebibytes(device);
      result =
          Json::object({{"images_per_second", rate},
                        {"seconds_per_step", seconds},
                        {"flops_per_second", flops / seconds},
                        {"peak_memory_mib", memory},
                        {"batch", model.batch},
                        {"device", device.str()},
                        {"precision", common.int8() ? "int8" : name_of(model.params.dtype())}});
      text = fmt::format("{} {}, batch {}: {:.2f} images/s, {:.1f} ms a step, peak {:.0f} MiB\n",
                         in.workload.recipe, in.workload.mode, model.batch, rate, 1000 * seconds,
                         memory);
    });
    common.print(result, text);  // only now, as a skipped step would have voided it
  });
}

void add_bench_peaks(Command ppap) {
  ppap.add("bench", "Measure speed")
      .add("peaks", "Measure the device's highest rates of arithmetic and of copying")
      .run([](const Common& common) {
        const auto [device, dtype] = common.compute();
        const std::string name = device.runtime().description();
        const double flops = table::peak_flops(device, dtype),
                     bytes = table::peak_bandwidth(device);
        common.print(Json::object({{"device", name},
                                   {"precision", name_of(dtype)},
                                   {"flops_per_second", flops},
                                   {"bytes_per_second", bytes}}),
                     fmt::format("{}: {:.0f} GFLOP/s in {}, {:.0f} GB/s\n", name, flops / 1e9,
                                 name_of(dtype), bytes / 1e9));
      });
}

const Registration registration(110, add_bench_step), peaks_registration(110, add_bench_peaks);

}  // namespace
}  // namespace ppap::cli
