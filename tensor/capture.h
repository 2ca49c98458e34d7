// Replay of a whole step as one graph.
#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace ppap {

using StepFunction = std::function<TensorMap(const TensorMap&)>;

/// Wraps `step`. The wrapper takes inputs from any device, and `step` gets them on `device`.
///
/// On a GPU, the first call with each set of input shapes runs eagerly, the second records a graph,
/// and from then on the graph is replayed and its results are copied out. So `step` must not read
/// values back or upload any, and whatever changes between calls must be an input or live in device
/// memory. On the CPU, `step` is just called.
StepFunction capture(Device device, StepFunction step);

/// May the caller choose its kernels anew in each step, and upload values? Always, outside a step
/// that `capture` wraps on a GPU. Inside one, only if the gain is `worth_a_graph`, as the step then
/// stays eager. That must depend on shapes alone.
bool may_vary(bool worth_a_graph);
/// True if the running step has given up its graph in that way.
bool stays_eager();

/// With false, steps that have no graph yet stay eager: for profiling and debugging.
void allow_graphs(bool allowed);

}  // namespace ppap
