// Messages and progress, on stderr. Safe to call from any thread. Of several ranks, only the leader
// prints anything but errors.
#pragma once

#include <cstdint>
#include <string>

#include "tensor/error.h"

namespace ppap {

/// Prints a line, above the progress bar if one is showing.
void say_line(const std::string& line);
void say_error(const std::string& message);

template <class... Args>
void say(fmt::format_string<const Args&...> message, const Args&... args) {
  say_line(fmt::vformat(message, fmt::make_format_args(args...)));
}

/// Seconds on a steady clock.
double now();

/// Seconds from "90", "45s", "30m", "1.5h", "2d" or "1h30m". Anything else is an InputError.
double parse_duration(const std::string& text);
/// Such as "45s", "3m05s" or "2h10m".
std::string format_duration(double seconds);

/// A bar with rate and time left on a terminal, and a line every ten seconds in a log. Work that
/// ends within a moment prints nothing.
class Progress {
 public:
  /// `total` is 0 if unknown. Resumed work starts with some already `done`.
  Progress(std::string label, int64_t total, std::string unit = "steps", int64_t done = 0);
  Progress(const Progress&) = delete;
  ~Progress();

  /// `note`, such as "loss 0.31", stays until another is given.
  void update(int64_t done, const std::string& note = "");
  void advance(int64_t count = 1);
  void set_total(int64_t total);

 private:
  void show_if_due();
  std::string line() const;

  std::string label_, unit_, note_;
  int64_t total_, first_, done_;
  double started_ = now(), shown_at_ = started_;
};

}  // namespace ppap
