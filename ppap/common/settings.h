// A table that binds keys to the fields of a struct, to read them from YAML and print them back.
//
//   Settings settings;
//   settings.bind("epochs", recipe.epochs).range(1, 1e6);
//   settings.bind("fusion", recipe.fusion, {"ensemble", "heuristic", "attention"});
//   settings.read(text, "recipe.yaml");
//   settings.set("epochs=3");
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "data/text.h"

namespace ppap {

/// The fields must outlive the table. A key may have dots: "head.width" is also read from
/// `head: {width: 64}`. An unknown key or a bad value is an InputError.
class Settings {
 public:
  /// One of a few names, for an enum whose values count from 0 in the same order.
  struct Choice {
    std::vector<std::string> names;
    std::function<int()> get;
    std::function<void(int)> set;
  };
  using Field =
      std::variant<bool*, int*, int64_t*, uint64_t*, double*, std::string*, std::vector<int>*,
                   std::vector<double>*, std::vector<std::string>*, Choice>;

  struct Key {
    std::string name;
    Field field;
    double low = -std::numeric_limits<double>::max(), high = std::numeric_limits<double>::max();

    /// Inclusive limits of a number, or of each number in a list. By default it must be finite.
    void range(double least, double most = std::numeric_limits<double>::max()) {
      low = least;
      high = most;
    }
  };

  template <class T>
  Key& bind(const std::string& key, T& field) {
    return add(key, &field);
  }
  template <class Enum>
  void bind(const std::string& key, Enum& field, std::vector<std::string> names) {
    add(key, Choice{std::move(names), [&field] { return static_cast<int>(field); },
                    [&field](int index) { field = static_cast<Enum>(index); }});
  }

  /// Sets the keys that `yaml` has. Messages name `source` and the line.
  void read(std::string_view yaml, const std::string& source) const;
  /// "key=value", as --set takes it. A list is `[1, 2]` or `1,2`. Returns the key.
  std::string set(const std::string& assignment) const;
  /// Every key, in the order they were bound. Reading it back gives exactly the same values.
  std::string yaml() const;

 private:
  Key& add(const std::string& key, Field field);

  std::deque<Key> keys_;
};

/// The keys of anything that has `bind`, as YAML.
template <class Keys>
std::string to_yaml(Keys keys) {
  Settings settings;
  keys.bind(settings);
  return settings.yaml();
}

template <class Keys>
Keys from_yaml(std::string_view yaml, const std::string& source) {
  Keys keys;
  Settings settings;
  keys.bind(settings);
  settings.read(yaml, source);
  return keys;
}

template <class Keys>
Keys read_yaml(const fs::path& path) {
  return from_yaml<Keys>(map_file(path).bytes, path.string());
}

/// The candidate with the least edit distance from `word`, for "did you mean".
std::string nearest(const std::string& word, const std::vector<std::string>& candidates);

/// The parts of "a, b,c", trimmed. Empty parts are kept.
std::vector<std::string> split_list(std::string_view text);
using text::join;

}  // namespace ppap
