// Small pieces of text handling that the readers share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/file.h"

namespace ppap::text {

/// A UTF-8 file of up to 2 GiB, without its byte order mark. Anything else throws InputError.
MappedFile read(const fs::path& path);

/// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

/// Unicode's composed form (NFC), in which equal-looking names are equal.
std::string composed(std::string_view text);
/// Composed and without letter case, for comparing names.
std::string folded(std::string_view text);

std::string_view trimmed(std::string_view text);
std::string replaced(std::string text, char from, char to);

/// The non-empty runs between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// Every line, trimmed. Lines end with LF, CRLF or CR.
std::vector<std::string_view> lines(std::string_view text);
/// Whether `word` is in a list that spaces separate.
bool is_one_of(std::string_view word, std::string_view list);

/// The number that is the whole of `text`.
std::optional<double> number(std::string_view text);

template <class Range, class Spell>
std::string join(const Range& items, std::string_view separator, const Spell& spell) {
  std::string result;
  std::string_view before;
  for (const auto& item : items) {
    result.append(before).append(spell(item));
    before = separator;
  }
  return result;
}
inline std::string join(const std::vector<std::string>& items, std::string_view separator = ", ") {
  return join(items, separator, [](std::string_view item) { return item; });
}

}  // namespace ppap::text
