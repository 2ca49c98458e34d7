#include "ppap/common/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tensor/error.h"

namespace ppap {

struct Json::Codec {
  static Json read(const nlohmann::json& value, const std::string& source, int depth) {
    require_input(depth <= 64, "{}: is nested deeper than the limit of 64", source);
    if (value.is_boolean()) return value.get<bool>();
    if (value.is_number_integer()) return value.get<int64_t>();
    if (value.is_number()) return value.get<double>();
    if (value.is_string()) return value.get<std::string>();
    Json result;
    if (value.is_null()) return result;
    result.kind_ = value.is_object() ? Kind::object : Kind::array;
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (value.is_object()) result.keys_.push_back(item.key());
      result.items_.push_back(read(*item, source, depth + 1));
    }
    return result;
  }

  /// File names need not be UTF-8, but JSON must.
  static std::string write(const nlohmann::json& value) {
    return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
};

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
    case Kind::real: return Codec::write(real_);
    case Kind::text: return Codec::write(text_);
    default: break;
  }
  const bool is_object = kind_ == Kind::object;
  std::string text = is_object ? "{" : "[";
  for (size_t i = 0; i < items_.size(); ++i) {
    if (i > 0) text += ", ";
    if (is_object) text += Codec::write(keys_[i]) + ": ";
    text += items_[i].dump();
  }
  return text + (is_object ? "}" : "]");
}

Json Json::parse(std::string_view text, const std::string& source) {
  try {
    return Codec::read(nlohmann::json::parse(text), source, 1);
  } catch (const nlohmann::json::exception& error) {
    reject("{}: is not valid JSON: {}", source, error.what());
  }
}

Json Json::read(const fs::path& path) {
  const MappedFile file = map_file(path);
  require_input(file.bytes.size() <= 2'000'000, "{}: exceeds the limit of 2 MB", path.string());
  return parse(file.bytes, path.string());
}

}  // namespace ppap
