#include "data/json.h"

#include <memory_resource>
#include <nlohmann/json.hpp>

#include "tensor/error.h"

namespace ppap::json {

// Receives the parser's events. Values wait on a stack until their container closes.
class Builder {
 public:
  explicit Builder(const std::string& source) : source_(source) {}
  Document result() const { return {stack_.front(), memory_}; }

  bool null() { return push(Value::Kind::null), true; }
  bool boolean(bool value) { return number_integer(value); }
  bool number_integer(int64_t value) { return push(Value::Kind::integer).integer_ = value, true; }
  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? number_float(value, {}) : number_integer(value);
  }
  bool number_float(double value, const std::string&) {
    return push(Value::Kind::real).real_ = value, true;
  }
  bool string(const std::string& text) {
    push(Value::Kind::string, text.size()).text_ = keep(std::span(text));
    return true;
  }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_array(size_t) {
    require_input(starts_.size() < 64, "{}: nests deeper than the limit of 64 levels", source_);
    starts_.push_back(stack_.size());
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() {
    const size_t size = stack_.size() - starts_.back();
    const Value* children = keep(std::span<const Value>(stack_).last(size));
    close(Value::Kind::array, size).children_ = children;
    return true;
  }
  bool end_object() {
    members_.clear();
    for (size_t i = starts_.back(); i < stack_.size(); i += 2)
      members_.push_back({stack_[i], stack_[i + 1]});
    close(Value::Kind::object, members_.size()).members_ = keep<Value::Member>(members_);
    return true;
  }
  bool parse_error(size_t, const std::string&, const std::exception& error) {
    const std::string_view cause = error.what();
    reject("{}: is not valid JSON: {}. Repair it there, or export it again", source_,
           cause.substr(cause.find("] ") + 2, 240));
  }

 private:
  Value& push(Value::Kind kind, size_t size = 0) {
    Value& value = stack_.emplace_back();
    value.kind_ = kind;
    value.size_ = size;
    return value;
  }
  template <class T>
  const T* keep(std::span<const T> items) {
    auto* copy = static_cast<T*>(memory_->allocate(items.size_bytes() + 1, alignof(T)));
    std::uninitialized_copy(items.begin(), items.end(), copy);
    return copy;
  }
  Value& close(Value::Kind kind, size_t size) {
    stack_.resize(starts_.back());
    starts_.pop_back();
    return push(kind, size);
  }

  const std::string& source_;
  std::vector<Value> stack_;
  std::vector<Value::Member> members_;
  std::vector<size_t> starts_;
  std::shared_ptr<std::pmr::monotonic_buffer_resource> memory_ =
      std::make_shared<std::pmr::monotonic_buffer_resource>();
};

namespace {

// Python writes a missing coordinate as NaN, which JSON does not have.
std::string with_nulls(std::string_view text) {
  std::string result;
  bool quoted = false, escaped = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    std::string_view piece = text.substr(at, 1);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (quoted || letter != word[0] || !text.substr(at).starts_with(word)) continue;
      piece = "null";
      at += word.size() - 1;
    }
    result += piece;
    if (letter == '"' && !escaped) quoted = !quoted;
    escaped = letter == '\\' && !escaped;
  }
  return result;
}

}  // namespace

std::optional<int64_t> Value::integer() const {
  if (kind_ == Kind::integer) return integer_;
  const double value = (kind_ == Kind::string ? text::number(string()) : number()).value_or(0.5);
  if (std::abs(value) < 0x1p53 && value == std::floor(value)) return static_cast<int64_t>(value);
  return std::nullopt;
}

std::span<const Value::Member> Value::members() const {
  return kind_ == Kind::object ? std::span(members_, size_) : std::span<const Member>();
}

const Value& Value::operator[](std::string_view key) const {
  static const Value absent{};
  for (const Member& member : members()) {
    if (member.key.string() == key) return member.value;
  }
  return absent;
}

Document parse(std::string_view text, const std::string& source) {
  std::string repaired;
  if (text.contains("NaN") || text.contains("Infinity")) {
    text = repaired = with_nulls(text);
  }
  Builder builder(source);
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return builder.result();
}

std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string spell(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

}  // namespace ppap::json
