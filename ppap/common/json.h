// JSON values that own their contents, for building results and for small configuration files.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "tensor/file.h"

namespace ppap {

namespace json {
class Value;
}

class Json {
 public:
  /// null
  Json() = default;
  Json(bool value) : kind_(Kind::boolean), integer_(value) {}
  template <std::integral T>
  Json(T value) : kind_(Kind::integer), integer_(static_cast<int64_t>(value)) {}
  /// Numbers that are not finite are written as null.
  Json(double value) : kind_(Kind::real), real_(value) {}
  Json(std::string text) : kind_(Kind::text), text_(std::move(text)) {}
  Json(const char* text) : Json(std::string(text)) {}
  template <class T>
  Json(const std::vector<T>& items) : kind_(Kind::array), items_(items.begin(), items.end()) {}
  /// Json::object({{"steps", 3}, {"names", names}}). Keys keep their order.
  static Json object(const std::vector<std::pair<std::string, Json>>& members = {});
  /// Adds a member to an object, or replaces it.
  Json& set(const std::string& key, Json value);

  /// On one line.
  std::string dump() const;
  /// Reads true and false as 1 and 0. Bad syntax, or nesting deeper than 64, is an InputError that
  /// names `source`.
  static Json parse(std::string_view text, const std::string& source);
  /// The same for a configuration file, of at most 2 MB.
  static Json read(const fs::path& path);

  bool is_null() const { return kind_ == Kind::null; }
  /// A member of an object, or null.
  const Json& operator[](std::string_view key) const;
  /// An array's items, or an object's values in the order of `keys`.
  const std::vector<Json>& items() const { return items_; }
  const std::vector<std::string>& keys() const { return keys_; }
  // These give `otherwise` for a value of another kind.
  bool boolean(bool otherwise) const {
    return kind_ == Kind::boolean || kind_ == Kind::integer ? integer_ != 0 : otherwise;
  }
  int64_t integer(int64_t otherwise) const { return kind_ == Kind::integer ? integer_ : otherwise; }
  double number(double otherwise) const {
    return kind_ == Kind::real ? real_ : kind_ == Kind::integer ? integer_ : otherwise;
  }
  std::string text(const std::string& otherwise = "") const {
    return kind_ == Kind::text ? text_ : otherwise;
  }

 private:
  static Json copy_of(const json::Value& value);

  enum class Kind : uint8_t { null, boolean, integer, real, text, array, object };

  Kind kind_ = Kind::null;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Json> items_;
};

}  // namespace ppap
