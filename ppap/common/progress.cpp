#include "ppap/common/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <mutex>

#include "tensor/ranks.h"

namespace ppap {
namespace {

std::recursive_mutex console;
std::string bar_showing;  // on the terminal's last line

bool on_terminal() {
  static const bool answer = isatty(STDERR_FILENO) != 0;
  return answer;
}

/// A line that wrapped could not be drawn over.
std::string fitted(const std::string& line) {
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return line.substr(0, (known ? size.ws_col : 80) - 1);
}

void redraw(const std::string& above, const std::string& bar) {
  std::fputs(((bar_showing.empty() ? "" : "\r\033[K") + above + bar).c_str(), stderr);
  bar_showing = bar;
}

}  // namespace

void say_line(const std::string& line) {
  const std::lock_guard lock(console);
  if (ranks::is_leader()) redraw(line + "\n", bar_showing);
}

void say_error(const std::string& message) {
  const std::lock_guard lock(console);
  const std::string where = ranks::count() > 1 ? fmt::format(" on rank {}", ranks::rank()) : "";
  redraw(fmt::format("error{}: {}\n", where, message), "");
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double parse_duration(const std::string& text) {
  constexpr std::string_view units = "smhd";
  constexpr double unit_seconds[] = {1, 60, 3600, 86400};
  double seconds = 0;
  bool valid = true;
  for (const char *at = text.data(), *end = at + text.size(); valid && at < end;) {
    double amount = 0;
    const auto [next, error] = std::from_chars(at, end, amount, std::chars_format::fixed);
    const bool is_bare = at == text.data() && next == end;
    const size_t unit = is_bare ? 0 : units.find(static_cast<char>(*next | ' '));  // lower case
    valid = error == std::errc{} && amount >= 0 && unit < units.size();
    if (valid) seconds += amount * unit_seconds[unit];
    at = is_bare ? end : next + 1;
  }
  require_input(valid && seconds > 0 && seconds < 1e9,
                "'{}' is not a length of time; write one such as 90s, 30m or 1h30m", text);
  return seconds;
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e9));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

Progress::Progress(std::string label, int64_t total, std::string unit, int64_t done)
    : label_(std::move(label)), unit_(std::move(unit)), total_(total), first_(done), done_(done) {}

Progress::~Progress() {
  const std::lock_guard lock(console);
  if (shown_at_ > started_) redraw(line() + "\n", "");
}

void Progress::update(int64_t done, const std::string& note) {
  const std::lock_guard lock(console);
  done_ = done;
  if (!note.empty()) note_ = note;
  show_if_due();
}

void Progress::advance(int64_t count) {
  const std::lock_guard lock(console);
  update(done_ + count);
}

void Progress::set_total(int64_t total) {
  const std::lock_guard lock(console);
  total_ = total;
}

void Progress::show_if_due() {
  if (!ranks::is_leader()) return;
  if (now() - shown_at_ < (on_terminal() ? 0.25 : 10) || done_ == total_) return;
  shown_at_ = now();
  if (on_terminal()) {
    redraw("", fitted(line()));
  } else {
    say_line(line());
  }
}

std::string Progress::line() const {
  const double elapsed = now() - started_, rate = (done_ - first_) / elapsed;
  std::string text = label_;
  if (on_terminal() && total_ > 0) {
    constexpr int64_t cells = 16;
    const int64_t filled = std::clamp<int64_t>(cells * done_ / total_, 0, cells);
    text += " [" + std::string(filled, '#') + std::string(cells - filled, '.') + "]";
  }
  text += total_ > 0 ? fmt::format(" {}/{}", done_, total_) : fmt::format(" {}", done_);
  text += fmt::format(", {:.{}f} {}/s, ", rate, rate < 10 ? 2 : 0, unit_);
  text += done_ < total_ && rate > 0 ? format_duration((total_ - done_) / rate) + " left"
                                     : format_duration(elapsed);
  return note_.empty() ? text : text + ", " + note_;
}

}  // namespace ppap
