#include "autograd/table/timing.h"

#include <algorithm>
#include <chrono>
#include <sstream>

#include "autograd/table/peaks.h"
#include "tensor/backend.h"

namespace ppap::table {
namespace {

/// FLOP/s or bytes/s, measured on first use.
double peak_for(Device device, DType dtype, bool in_flops) {
  static std::map<std::string, double> peaks;
  const std::string kind = in_flops ? instruction_set() + name_of(dtype) : "memory";
  double& peak = peaks[fmt::format("{} {} {}", device.str(), kind, thread_count())];
  if (peak == 0) peak = in_flops ? peak_flops(device, dtype) : peak_bandwidth(device);
  return peak;
}

}  // namespace

std::vector<Pass> passes_of(const std::string& inputs) {
  int wanted = 0;  // tensors that want a gradient
  std::istringstream words(inputs);
  for (std::string word; words >> word;) {
    const auto has = [&](const char* part) { return word.contains(part); };
    wanted += has("=[") && !has(":frozen") && !has(":state") && !has(":below") && !has(":u8");
  }
  if (wanted == 0) return {{}};
  if (wanted == 1 || !inputs.contains(":weight")) {
    return {{}, {"backward", Usage::plain, true}};
  }
  return {{}, {"dX", Usage::rest_frozen, true}, {"dW", Usage::first_frozen, true}};
}

std::string Timing::str() const {
  return fmt::format("{:9.3f} ms {:8.1f} {} {:4.0f}% of peak", 1e3 * seconds, rate, unit,
                     100 * share);
}

Timer::Timer(const Row& row, const std::string& inputs, const Setting& setting, const Pass& pass)
    : sample_(row, inputs, {setting.device, setting.dtype, pass.usage}),
      backward_(pass.backward),
      in_flops_(row.flops != nullptr) {
  const Tensor output = sample_.forward().detach();
  if (backward_) seed_ = sample_.seed_for(output);
  once();
  if (in_flops_) {
    const Flops flops = row.flops(sample_, output);
    amount_ = backward_ ? flops.backward : flops.forward;
    return;
  }
  amount_ = output.bytes();
  for (const auto& [name, x] : sample_.inputs()) {
    if (!backward_) amount_ += x.bytes();
    if (backward_ && x.requires_grad() && grad(x)) amount_ += grad(x).bytes();
  }
}

double Timer::once() {
  const auto now = [&] {
    sample_.device().runtime().synchronize();
    return std::chrono::steady_clock::now();
  };
  for (const auto& [name, x] : sample_.inputs()) {
    if (x.requires_grad()) clear_grad(x);
  }
  auto start = now();
  const Tensor output = sample_.forward();
  if (backward_) {
    start = now();
    backward(output, seed_);
  }
  return std::chrono::duration<double>(now() - start).count();
}

Timing Timer::median(double seconds) {
  std::vector<double> times;
  while (seconds > 0 || times.size() < 3) seconds -= times.emplace_back(once());
  std::ranges::sort(times);
  return timing(times[times.size() / 2]);
}

Timing Timer::timing(double seconds) const {
  const double rate = amount_ / seconds;
  return {seconds, in_flops_ ? "GFLOP/s" : "GB/s", rate / 1e9,
          rate / peak_for(sample_.device(), sample_.dtype(), in_flops_)};
}

Race race(const Row& row, const std::vector<Kernel>& kernels, const Setting& setting,
          double seconds) {
  const NoGrad no_grad;
  Row checked = row;
  checked.cases.append_range(row.bench);
  Race result;
  std::vector<Row> runners;
  for (const Kernel& kernel : kernels) {
    const Verdict verdict = check_kernel(checked, kernel.op, setting);
    result.verdict.merge(verdict, kernel.name + ": ");
    if (verdict.passed()) {
      runners.push_back({.name = kernel.name, .op = kernel.op, .flops = row.flops});
    } else {
      result.table += fmt::format("{:<20}WRONG on {}\n", kernel.name, verdict.failure);
    }
  }
  runners.push_back(row);
  runners.back().name = "ppap";
  for (const char* inputs : row.bench) {
    result.table += fmt::format("{} {} in {}\n", row.name, inputs, name_of(setting.dtype));
    for (const Row& runner : runners) {
      const Timing timing = Timer(runner, inputs, setting).median(seconds);
      result.table += fmt::format("{:<20}{}\n", runner.name, timing.str());
    }
  }
  return result;
}

}  // namespace ppap::table
