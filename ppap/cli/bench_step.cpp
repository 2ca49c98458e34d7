// ppap bench step
#include <sys/resource.h>

#include "ppap/cli/workload.h"

namespace ppap::cli {
namespace {

struct Arguments {
  Workload workload;
  int warmup = 2, steps = 5;
};

/// After the warm-up.
double seconds_a_step(const Arguments& in, const Workload::Built& model) {
  Runtime& runtime = model.params.device().runtime();
  for (int i = 0; i < in.warmup; ++i) model.step();
  runtime.synchronize();
  const double started = now();
  for (int i = 0; i < in.steps; ++i) model.step();
  runtime.synchronize();
  return (now() - started) / in.steps;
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
      const double seconds = seconds_a_step(in, model);
      const double rate = model.batch / seconds, memory = peak_mebibytes(device);
      result =
          Json::object({{"images_per_second", rate},
                        {"seconds_per_step", seconds},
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

const Registration registration(110, add_bench_step);

}  // namespace
}  // namespace ppap::cli
