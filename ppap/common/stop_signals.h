// Lets a run finish its step and save when it is told to stop.
#pragma once

#include <atomic>
#include <csignal>

namespace ppap {

/// While one lives, the first SIGINT or SIGTERM only asks to stop. A second one ends the program.
class StopSignals {
 public:
  StopSignals() {
    received = false;
    struct sigaction action = {};
    action.sa_handler = [](int) { received = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(SIGINT, &action, &interrupt_);
    sigaction(SIGTERM, &action, &terminate_);
  }
  StopSignals(const StopSignals&) = delete;
  ~StopSignals() {
    sigaction(SIGINT, &interrupt_, nullptr);
    sigaction(SIGTERM, &terminate_, nullptr);
  }

  static inline std::atomic<bool> received;

 private:
  struct sigaction interrupt_ = {}, terminate_ = {};
};

}  // namespace ppap
