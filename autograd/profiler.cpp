#include "autograd/profiler.h"

#include <utility>

#include "tensor/backend.h"

namespace ppap {
namespace {

thread_local Profiler* active = nullptr;

}  // namespace

Profiler::Profiler(Device device) : runtime_(device.runtime()) {
  require(active == nullptr, "another profiler is active on this thread");
  runtime_.synchronize();
  origin_ = std::chrono::steady_clock::now();
  active = this;
}

Profiler::~Profiler() { active = nullptr; }

void Profiler::note(Event event) {
  runtime_.synchronize();
  const double end =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count();
  event.start = std::exchange(last_end_, end);
  event.seconds = end - event.start;
  event.flops = std::exchange(flops_, 0);
  event.memory = runtime_.memory_use().in_use;
  events_.push_back(std::move(event));
}

void Profiler::count_flops(double flops) {
  if (active) active->flops_ += flops;
}

void Profiler::end_forward(const char* op, const Tensor& result,
                           const std::vector<Tensor>& inputs) {
  if (!active || active->depth_ > 0) return;
  Event event{.op = op, .backward = false, .shape = result.shape(), .made = result.bytes()};
  for (const Tensor& input : inputs) {
    if (!input) continue;
    event.inputs.push_back(&input.storage());
    if (&input.storage() == &result.storage()) event.made = 0;
  }
  active->note(std::move(event));
}

void Profiler::as_one(const char* op, bool backward, const Shape& shape, Callback<> work) {
  if (!active) return work();
  ++active->depth_;
  work();
  if (--active->depth_ == 0) active->note({.op = op, .backward = backward, .shape = shape});
}

}  // namespace ppap
