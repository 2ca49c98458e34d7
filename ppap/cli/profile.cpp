// ppap profile, and ppap summary
#include <algorithm>

#include "autograd/profiler.h"
#include "ppap/cli/workload.h"
#include "tensor/capture.h"

namespace ppap::cli {
namespace {

using Events = std::vector<Profiler::Event>;

constexpr double mebibyte = 1 << 20;

Events profile_step(const Workload::Built& model, int warmup) {
  allow_graphs(false);
  for (int i = 0; i < warmup; ++i) model.step();
  const Profiler profiler(model.params.device());
  model.step();
  return profiler.events();
}

std::string name_of(const Profiler::Event& event) {
  return std::string(event.op) + (event.backward ? " backward" : "");
}

/// Chrome's trace events, which Perfetto opens. Times are in microseconds.
std::string trace_of(const Events& events) {
  std::vector<Json> entries;
  for (const auto& event : events) {
    entries.push_back(Json::object(
        {{"name", name_of(event)},
         {"ph", "X"},
         {"pid", 0},
         {"tid", 0},
         {"ts", 1e6 * event.start},
         {"dur", 1e6 * event.seconds},
         {"args", Json::object({{"shape", event.shape.str()}, {"flops", event.flops}})}}));
    entries.push_back(Json::object({{"name", "memory"},
                                    {"ph", "C"},
                                    {"pid", 0},
                                    {"ts", 1e6 * (event.start + event.seconds)},
                                    {"args", Json::object({{"MiB", event.memory / mebibyte}})}}));
  }
  return Json::object({{"traceEvents", entries}}).dump();
}

void print_profile(const Common& common, const Events& events) {
  struct Total {
    std::string name;
    int calls = 0;
    double seconds = 0, flops = 0, made = 0;
  };
  std::vector<Total> totals{{"all"}};
  size_t peak = 0;
  for (const auto& event : events) {
    const size_t own = std::ranges::find(totals, name_of(event), &Total::name) - totals.begin();
    if (own == totals.size()) totals.push_back({name_of(event)});
    for (Total* total : {&totals[0], &totals[own]}) {
      ++total->calls;
      total->seconds += event.seconds;
      total->flops += event.flops;
      total->made += event.made / mebibyte;
    }
    peak = std::max(peak, event.memory);
  }
  std::ranges::stable_sort(totals, std::greater{}, &Total::seconds);

  std::vector<Json> rows;
  std::string text = fmt::format("{:<30}{:>7}{:>10}{:>8}{:>9}{:>9}{:>10}\n", "op", "calls", "ms",
                                 "share", "GFLOP", "GFLOP/s", "MiB made");
  for (const auto& [name, calls, seconds, flops, made] : totals) {
    rows.push_back(Json::object({{"op", name},
                                 {"calls", calls},
                                 {"seconds", seconds},
                                 {"flops", flops},
                                 {"made_mib", made}}));
    text += fmt::format("{:<30}{:>7}{:>10.2f}{:>7.1f}%{:>9.2f}{:>9.0f}{:>10.1f}\n", name, calls,
                        1e3 * seconds, 100 * seconds / totals[0].seconds, flops / 1e9,
                        flops / 1e9 / seconds, made);
  }
  common.print(Json::object({{"ops", rows}, {"peak_memory_mib", peak / mebibyte}}),
               text + fmt::format("tensors held at most {:.0f} MiB\n", peak / mebibyte));
}

/// A layer is the module that owns a weight. It is charged for the ops that read its weights.
void print_summary(const Common& common, const Params& params, const Events& events) {
  struct Layer {
    std::string name, output = "-";
    int64_t parameters = 0;
    double flops = 0;
  };
  std::vector<Layer> layers;
  std::map<const Storage*, size_t> layer_of;
  Layer weightless{"(attention and other products)"}, all{"all"};
  for (const Parameter& parameter : params.all()) {
    const std::string name = parameter.name.substr(0, parameter.name.rfind('.'));
    const size_t index = std::ranges::find(layers, name, &Layer::name) - layers.begin();
    if (index == layers.size()) layers.push_back({name});
    layer_of[&parameter.value.storage()] = index;
    if (!parameter.is_buffer) layers[index].parameters += parameter.value.size();
    if (!parameter.is_buffer) all.parameters += parameter.value.size();
  }
  for (const auto& event : events) {
    if (event.backward) continue;
    Layer* layer = &weightless;
    for (const Storage* input : event.inputs) {
      if (layer_of.contains(input)) layer = &layers[layer_of[input]];
    }
    if (layer != &weightless) layer->output = event.shape.str();
    layer->flops += event.flops;
    all.flops += event.flops;
  }
  layers.insert(layers.end(), {weightless, all});

  std::vector<Json> rows;
  std::string text =
      fmt::format("{:<56}{:<20}{:>12}{:>10}\n", "layer", "output", "parameters", "MFLOP");
  for (const auto& [name, output, parameters, flops] : layers) {
    rows.push_back(Json::object(
        {{"layer", name}, {"output", output}, {"parameters", parameters}, {"flops", flops}}));
    text += fmt::format("{:<56}{:<20}{:>12}{:>10.1f}\n", name, output, parameters, flops / 1e6);
  }
  common.print(
      Json::object({{"layers", rows}, {"parameters", all.parameters}, {"flops", all.flops}}), text);
}

void add_profile(Command ppap) {
  const Command profile = ppap.add("profile", "Time, FLOPs and memory of each op in a step");
  auto& workload = profile.keep<Workload>();
  auto& trace = profile.keep<fs::path>();
  workload.add_options(profile);
  profile.option("--trace", trace, "Also write a JSON trace that Perfetto opens");
  profile.run([&](const Common& common) {
    workload.run(common, [&](const Workload::Built& model) {
      const Events events = profile_step(model, 1);
      if (!trace.empty()) write_file(trace, trace_of(events));
      print_profile(common, events);
    });
  });

  const Command summary = ppap.add("summary", "Shapes, parameters and forward FLOPs of each layer");
  auto& single = summary.keep<Workload>() = {.mode = "infer", .batch = 1};
  single.add_options(summary);
  summary.run([&](const Common& common) {
    single.run(common, [&](const Workload::Built& model) {
      print_summary(common, model.params, profile_step(model, 0));
    });
  });
}

const Registration registration(115, add_profile);

}  // namespace
}  // namespace ppap::cli
