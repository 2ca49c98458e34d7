// A compact, read-only JSON tree, and the few pieces that writing JSON needs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "data/text.h"

namespace ppap::json {

/// Takes 16 bytes, as label files hold millions of numbers. Asking a value for another kind's
/// contents gives nothing, so lookups chain: `root["images"].items()`.
class Value {
 public:
  enum class Kind : uint8_t { null, integer, real, string, array, object };

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::null; }
  bool is_array() const { return kind_ == Kind::array; }

  /// True and false are 1 and 0.
  std::optional<double> number() const {
    if (kind_ == Kind::integer) return static_cast<double>(integer_);
    return kind_ == Kind::real ? std::optional(real_) : std::nullopt;
  }
  /// Also from 12.0 and "12", as some tools write their ids.
  std::optional<int64_t> integer() const;
  std::string_view string() const {
    return kind_ == Kind::string ? std::string_view(text_, size_) : std::string_view();
  }
  std::span<const Value> items() const {
    return is_array() ? std::span(children_, size_) : std::span<const Value>();
  }
  struct Member;
  std::span<const Member> members() const;
  /// Null if there is no such member.
  const Value& operator[](std::string_view key) const;

 private:
  friend class Builder;
  Kind kind_ = Kind::null;
  uint32_t size_ = 0;
  union {
    int64_t integer_ = 0;
    double real_;
    const char* text_;
    const Value* children_;
    const Member* members_;
  };
};

struct Value::Member {
  Value key, value;
};

/// The root, which keeps the whole tree alive.
struct Document : Value {
  std::shared_ptr<void> memory;
};

/// Python's NaN and Infinity are read as null. Errors are InputErrors that start with `source`.
Document parse(std::string_view text, const std::string& source);
inline Document read(const fs::path& path) { return parse(text::read(path).bytes, path.string()); }

/// A YAML file as the same kind of tree. All of its scalars are strings.
Document read_yaml(const fs::path& path);

std::string quote(std::string_view text);
/// The shortest spelling that reads back as `value`; null unless it is finite.
std::string spell(double value);
inline std::string spell(const std::string& value) { return quote(value); }
/// An array, of arrays too.
template <class Range>
  requires requires(const Range& items) { items.begin(); }
std::string spell(const Range& items) {
  return "[" + text::join(items, ", ", [](const auto& item) { return spell(item); }) + "]";
}

}  // namespace ppap::json
