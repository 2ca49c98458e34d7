// Choosing among a library's algorithms by timing them, and keeping the choice.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace ppap::cuda {

class Tuner {
 public:
  static constexpr int none = -1;

  explicit Tuner(std::string card) : card_(std::move(card)) {}

  /// The fastest of the first few of `count` candidates that work, or `none`. `trial(i)` queues one
  /// run with no lasting effect, or returns false. `problem` must name the library's version, as
  /// the choice is a place in that version's list.
  int choose(const std::string& problem, int count, double flops,
             const std::function<bool(int)>& trial);

  /// The card's name, then a line for each choice.
  std::string save() const;
  /// Choices that were made on another kind of card are ignored.
  void restore(const std::string& saved);

 private:
  struct Choice {
    int index = none;
    std::optional<int> restored;  // not yet taken up
    std::set<int> working;        // in this process
  };

  std::string card_;
  std::map<std::string, Choice> choices_;
};

}  // namespace ppap::cuda
