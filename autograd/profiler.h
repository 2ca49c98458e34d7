// Time, arithmetic and memory of each op.
#pragma once

#include <chrono>

#include "tensor/tensor.h"
#include "tensor/threads.h"

namespace ppap {

/// Notes the ops of this thread while it lives. An op's time runs from the end of the one before,
/// and the device is waited for after each, so profile eager code and not a captured step.
class Profiler {
 public:
  struct Event {
    const char* op;
    bool backward;
    Shape shape;                         // of the op's result
    std::vector<const Storage*> inputs;  // forward only; for finding a layer by its weights
    double start, seconds, flops;
    size_t memory;  // bytes in use on the device afterwards
    size_t made;    // bytes of the result, unless it is a view of an input
  };

  explicit Profiler(Device device);
  Profiler(const Profiler&) = delete;
  ~Profiler();

  const std::vector<Event>& events() const { return events_; }

  // For ops, which call these whether or not a profiler is active.

  /// Adds to the floating-point operations of the op that is running.
  static void count_flops(double flops);
  static void end_forward(const char* op, const Tensor& result, const std::vector<Tensor>& inputs);
  /// Runs `work` as one event, whatever ops it uses.
  static void as_one(const char* op, bool backward, const Shape& shape, Callback<> work);

 private:
  void note(Event event);

  Runtime& runtime_;
  std::chrono::steady_clock::time_point origin_;
  double last_end_ = 0, flops_ = 0;
  int depth_ = 0;
  std::vector<Event> events_;
};

}  // namespace ppap
