#include "ppap/common/json.h"

#include <algorithm>

#include "data/json.h"
#include "tensor/error.h"

namespace ppap {

Json Json::copy_of(const json::Value& value) {
  using From = json::Value::Kind;
  Json result;
  switch (value.kind()) {
    case From::null: break;
    case From::integer: return value.integer().value_or(0);
    case From::real: return value.number().value_or(0);
    case From::string: return std::string(value.string());
    case From::array: result.kind_ = Kind::array; break;
    case From::object: result.kind_ = Kind::object; break;
  }
  for (const json::Value& item : value.items()) result.items_.push_back(copy_of(item));
  for (const auto& [key, item] : value.members()) {
    result.keys_.emplace_back(key.string());
    result.items_.push_back(copy_of(item));
  }
  return result;
}

Json Json::object(const std::vector<std::pair<std::string, Json>>& members) {
  Json result;
  result.kind_ = Kind::object;
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

Json& Json::set(const std::string& key, Json value) {
  require(kind_ == Kind::object, "Json::set: '{}' needs an object", key);
  const size_t index = std::find(keys_.begin(), keys_.end(), key) - keys_.begin();
  if (index == keys_.size()) {
    keys_.push_back(key);
    items_.emplace_back();
  }
  items_[index] = std::move(value);
  return *this;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json null;
  const auto found = std::find(keys_.begin(), keys_.end(), key);
  return found == keys_.end() ? null : items_[found - keys_.begin()];
}

std::string Json::dump() const {
  switch (kind_) {
    case Kind::null: return "null";
    case Kind::boolean: return integer_ ? "true" : "false";
    case Kind::integer: return std::to_string(integer_);
    case Kind::real: return json::spell(real_);
    case Kind::text: return json::quote(text_);
    default: break;
  }
  const bool is_object = kind_ == Kind::object;
  std::string text = is_object ? "{" : "[";
  for (size_t i = 0; i < items_.size(); ++i) {
    if (i > 0) text += ", ";
    if (is_object) text += json::quote(keys_[i]) + ": ";
    text += items_[i].dump();
  }
  return text + (is_object ? "}" : "]");
}

Json Json::parse(std::string_view text, const std::string& source) {
  return copy_of(json::parse(text, source));
}

Json Json::read(const fs::path& path) {
  const MappedFile file = map_file(path);
  require_input(file.bytes.size() <= 2'000'000, "{}: exceeds the limit of 2 MB", path.string());
  return parse(file.bytes, path.string());
}

}  // namespace ppap
