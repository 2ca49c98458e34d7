#include "cuda/tuning.h"

#include <cmath>
#include <sstream>
#include <utility>

#include "cuda/gpu.h"
#include "cuda/runtime.h"
#include "tensor/error.h"

namespace ppap::cuda {
namespace {

constexpr int most_timed = 8, repeats = 3;
constexpr double fewest_flops_timed = 1 << 25;  // below this, the launch takes longer than the work
constexpr float worthwhile = 0.97F;  // a later candidate must win by more than the timer's noise

float milliseconds(Callback<> run) {
  cudaEvent_t start = nullptr, stop = nullptr;
  check(cudaEventCreateWithFlags(&start, cudaEventDefault), "timing");
  check(cudaEventCreateWithFlags(&stop, cudaEventDefault), "timing");
  check(cudaEventRecord(start, stream()), "timing");
  for (int i = 0; i < repeats; ++i) run();
  check(cudaEventRecord(stop, stream()), "timing");
  check(cudaEventSynchronize(stop), "running kernels");
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, start, stop), "timing");
  cudaEventDestroy(start);
  cudaEventDestroy(stop);
  return elapsed;
}

}  // namespace

int Tuner::choose(const std::string& problem, int count, double flops,
                  const std::function<bool(int)>& trial) {
  const auto [entry, is_new] = choices_.try_emplace(problem);
  Choice& choice = entry->second;
  const auto works = [&](int i) {
    if (choice.working.contains(i)) return true;
    if (trial(i)) return choice.working.insert(i).second;  // the first run also loads the kernel
    cudaGetLastError();
    return false;
  };
  // A trial during capture would become part of the graph.
  const bool capturing = runtime().is_capturing(), has_own = !choice.working.empty();
  if (const std::optional<int> saved = std::exchange(choice.restored, {})) {
    const bool may_try = !capturing || !has_own || choice.working.contains(*saved);
    if (*saved >= 0 && *saved < count && may_try && works(*saved)) return choice.index = *saved;
    if (has_own) return choice.index;
  } else if (!is_new) {
    return choice.index;
  }

  const bool timing = switches().tuning && flops >= fewest_flops_timed && count > 1 && !capturing;
  float best_time = INFINITY;
  for (int i = 0, found = 0; i < count && found < (timing ? most_timed : 1); ++i) {
    if (!works(i)) continue;
    ++found;
    const float time = timing ? milliseconds([&] { trial(i); }) : 0;
    if (time < worthwhile * best_time) choice.index = i, best_time = time;
  }
  return choice.index;
}

std::string Tuner::save() const {
  std::string text = card_ + "\n";
  for (const auto& [problem, choice] : choices_) {
    text += fmt::format("{} {}\n", choice.restored.value_or(choice.index), problem);
  }
  return text;
}

void Tuner::restore(const std::string& saved) {
  std::istringstream lines(saved);
  std::string card, problem;
  if (!std::getline(lines, card) || card != card_) return;
  for (int index = 0; lines >> index >> std::ws && std::getline(lines, problem);) {
    choices_[problem].restored = index;
  }
}

}  // namespace ppap::cuda
