#include "tensor/capture.h"

#include <utility>

#include "tensor/backend.h"

namespace ppap {
namespace {

/// One set of input shapes: fixed memory for the inputs and results, and the graph between them.
struct Recording {
  std::unique_ptr<Graph> graph;  // first, so that it outlives the results that it owns
  TensorMap inputs, results;
  bool warm = false, varies = false;
};

bool graphs_allowed = true;
thread_local Recording* running = nullptr;

TensorMap run(const StepFunction& step, Recording& recording) {
  struct Restore {
    Recording* outer;
    ~Restore() { running = outer; }
  } const restore{std::exchange(running, &recording)};
  return step(recording.inputs);
}

}  // namespace

void allow_graphs(bool allowed) { graphs_allowed = allowed; }

bool may_vary(bool worth_a_graph) {
  if (running && worth_a_graph) running->varies = true;
  return !running || worth_a_graph;
}

bool stays_eager() { return running && running->varies; }

StepFunction capture(Device device, StepFunction step) {
  auto recordings = std::make_shared<std::map<std::string, Recording>>();
  return [device, step = std::move(step), recordings](const TensorMap& inputs) {
    if (device.is_cpu()) {
      TensorMap here;
      for (const auto& [name, input] : inputs) here[name] = dense(input, input.dtype(), device);
      return step(here);
    }
    std::string shapes;
    for (const auto& [name, input] : inputs) {
      shapes += name + name_of(input.dtype()) + input.shape().str();
    }
    Recording& recording = (*recordings)[shapes];
    for (const auto& [name, input] : inputs) {
      Tensor& fixed = recording.inputs[name];
      if (!fixed) fixed = empty(input.shape(), input.dtype(), device);
      fixed.assign(input);
    }
    if (graphs_allowed && recording.warm && !recording.varies && !recording.graph) {
      recording.graph = device.runtime().capture([&] { recording.results = run(step, recording); });
    }
    if (recording.graph) recording.graph->replay();
    TensorMap results = recording.graph ? recording.results : run(step, recording);
    recording.warm = true;
    for (auto& [name, result] : results) result = copy_of(result);
    return results;
  };
}

}  // namespace ppap
