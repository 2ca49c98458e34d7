#include "ppap/common/settings.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <set>
#include <utility>

#include "tensor/error.h"

namespace ppap {
namespace {

using Key = Settings::Key;

std::string trimmed(std::string_view part) { return std::string(text::trimmed(part)); }

/// Stores one YAML value in a key's field.
struct Reader {
  const Key& key;
  const YAML::Node& node;
  const std::string& place;

  [[noreturn]] void refuse(const std::string& wanted) const {
    reject("{}: {} must be {}, not {}", place, key.name, wanted,
           node.IsScalar() ? "'" + node.Scalar() + "'"
           : node.IsNull() ? "empty"
                           : "a list or table");
  }

  void operator()(bool* field) const {
    if (!YAML::convert<bool>::decode(node, *field)) refuse("true or false");
  }

  void operator()(std::string* field) const {
    if (!node.IsScalar() && !node.IsNull()) refuse("text");
    *field = node.Scalar();
  }

  void operator()(const Settings::Choice& choice) const {
    const auto found = std::find_if(choice.names.begin(), choice.names.end(), [&](auto& name) {
      return text::folded(name) == text::folded(node.Scalar());
    });
    if (found == choice.names.end()) refuse("one of " + join(choice.names));
    choice.set(found - choice.names.begin());
  }

  template <class Number>
  void operator()(Number* field) const {
    const std::string& text = node.Scalar();
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const std::string kind = std::is_integral_v<Number> ? "a whole number" : "a number";
    if (error != std::errc{} || *end != '\0') refuse(kind);
    if (!(value >= key.low && value <= key.high)) {
      refuse(key.low <= -1e308   ? "a finite number"
             : key.high >= 1e308 ? fmt::format("{} of at least {}", kind, key.low)
                                 : fmt::format("{} from {} to {}", kind, key.low, key.high));
    }
    *field = value;
  }

  template <class T>
  void operator()(std::vector<T>* field) const {
    if (node.IsMap()) refuse("a list");
    std::vector<T> values;
    const auto append = [&](const YAML::Node& item) {
      Reader{key, item, place}(&values.emplace_back());
    };
    for (const YAML::Node& item : node) append(item);
    if (!node.Scalar().empty()) {
      for (const std::string& part : split_list(node.Scalar())) append(YAML::Node(part));
    }
    *field = std::move(values);
  }
};

struct Writer {
  std::string operator()(const Settings::Choice& choice) const {
    return choice.names.at(choice.get());
  }
  std::string operator()(std::string* field) const {
    YAML::Emitter out;
    out << YAML::DoubleQuoted << *field;
    return out.c_str();
  }
  template <class T>
  std::string operator()(T* field) const {
    return fmt::format("{}", *field);
  }
  template <class T>
  std::string operator()(std::vector<T>* field) const {
    std::vector<std::string> items;
    for (T& item : *field) items.push_back((*this)(&item));
    return "[" + join(items) + "]";
  }
};

const Key& find_key(const std::deque<Key>& keys, std::string_view name, const std::string& place) {
  std::vector<std::string> names;
  for (const Key& key : keys) {
    if (key.name == name) return key;
    names.push_back(key.name);
  }
  reject("{}: unknown key '{}'; did you mean '{}'?", place, name,
         nearest(std::string(name), names));
}

void read_table(const std::deque<Key>& keys, const YAML::Node& table, const std::string& prefix,
                const std::string& source, std::set<std::string>& seen) {
  for (const auto& entry : table) {
    const std::string name = prefix + entry.first.Scalar();
    const std::string place = fmt::format("{}:{}", source, entry.first.Mark().line + 1);
    require_input(seen.insert(name).second, "{}: {} is set twice; remove one", place, name);
    // Only known groups are entered, which also bounds what aliases can make us visit.
    const bool is_group = std::any_of(
        keys.begin(), keys.end(), [&](const Key& key) { return key.name.starts_with(name + "."); });
    if (is_group && entry.second.IsMap()) {
      read_table(keys, entry.second, name + ".", source, seen);
    } else {
      const Key& key = find_key(keys, name, place);
      std::visit(Reader{key, entry.second, place}, key.field);
    }
  }
}

YAML::Node parse_yaml(std::string_view text, const std::string& source) {
  try {
    return YAML::Load(std::string(text));
  } catch (const YAML::DeepRecursion&) {
    reject("{}: nests deeper than the limit of 64 levels", source);
  } catch (const YAML::Exception& error) {
    reject("{}:{}: is not valid YAML: {}", source, error.mark.line + 1, error.msg);
  }
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

Key& Settings::add(const std::string& key, Field field) {
  for (const Key& other : keys_) require(other.name != key, "Settings: {} is bound twice", key);
  return keys_.emplace_back(Key{key, std::move(field)});
}

void Settings::read(std::string_view yaml, const std::string& source) const {
  const YAML::Node table = parse_yaml(yaml, source);
  require_input(table.IsMap() || table.IsNull(), "{}: must be lines of 'key: value'", source);
  std::set<std::string> seen;
  read_table(keys_, table, "", source, seen);
}

std::string Settings::set(const std::string& assignment) const {
  const std::string place = "--set " + assignment;
  const size_t equals = assignment.find('=');
  require_input(equals != std::string::npos, "{}: must be key=value", place);
  const Key& key = find_key(keys_, trimmed(assignment.substr(0, equals)), place);
  const std::string value = trimmed(assignment.substr(equals + 1));
  // Text is taken as typed, so that "{} texture." needs no quoting for YAML.
  const bool is_list = value.starts_with('[') && !std::holds_alternative<std::string*>(key.field);
  std::visit(Reader{key, is_list ? parse_yaml(value, place) : YAML::Node(value), place}, key.field);
  return key.name;
}

std::string Settings::yaml() const {
  std::string text;
  for (const Key& key : keys_) text += key.name + ": " + std::visit(Writer{}, key.field) + "\n";
  return text;
}

std::string nearest(const std::string& word, const std::vector<std::string>& candidates) {
  const std::string wanted = text::folded(word.substr(0, 100));
  const auto distance = [&](const std::string& candidate) {
    // A key given without its group is one slip, however long the group's name.
    return candidate.ends_with("." + wanted) ? 1 : edit_distance(wanted, text::folded(candidate));
  };
  const auto best = std::min_element(candidates.begin(), candidates.end(),
                                     [&](auto& a, auto& b) { return distance(a) < distance(b); });
  return best == candidates.end() ? "" : *best;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> parts;
  for (size_t start = 0, comma = 0; comma != std::string_view::npos; start = comma + 1) {
    comma = text.find(',', start);
    parts.push_back(trimmed(text.substr(start, comma - start)));
  }
  return parts;
}

}  // namespace ppap
