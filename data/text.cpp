#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>

#include "tensor/error.h"

namespace ppap::text {
namespace {

std::string normalised(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

}  // namespace

MappedFile read(const fs::path& path) {
  std::error_code unreadable;  // map_file gives the reason
  require_input(fs::file_size(path, unreadable) <= size_t{2} << 30 || unreadable,
                "{}: is over the limit of 2 GiB for an annotation file; split it", path.string());
  MappedFile file = map_file(path);
  if (file.bytes.starts_with("\xEF\xBB\xBF")) file.bytes.remove_prefix(3);
  const size_t bad = std::min(find_invalid_utf8(file.bytes), file.bytes.find('\0'));
  if (bad != std::string_view::npos) {
    reject("{}: line {}: is not UTF-8 text; save the file with the UTF-8 encoding", path.string(),
           1 + std::ranges::count(file.bytes.substr(0, bad), '\n'));
  }
  return file;
}

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    int32_t code = 0;
    const auto length = bytes[at] < 128 ? 1 : utf8proc_iterate(bytes + at, text.size() - at, &code);
    if (length < 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

std::string composed(std::string_view text) { return normalised(text, UTF8PROC_STABLE); }
std::string folded(std::string_view text) { return normalised(text, UTF8PROC_CASEFOLD); }

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string replaced(std::string text, char from, char to) {
  std::ranges::replace(text, from, to);
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, at), text.size());
    if (end > at) parts.push_back(text.substr(at, end - at));
    at = end + 1;
  }
  return parts;
}

std::vector<std::string_view> lines(std::string_view text) {
  std::vector<std::string_view> result;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    result.push_back(trimmed(text.substr(at, end - at)));
    at = end + (text.substr(end).starts_with("\r\n") ? 2 : 1);
  }
  return result;
}

bool is_one_of(std::string_view word, std::string_view list) {
  return std::ranges::contains(split(list, " "), word);
}

std::optional<double> number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace ppap::text
