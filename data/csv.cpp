#include "data/csv.h"

#include <csv.h>
#include <fmt/core.h>

#include <cmath>

#include "data/text.h"

namespace ppap::csv {

std::vector<std::string> cells(std::string_view line, char separator) {
  std::vector<std::string> row;
  const auto add_cell = [](void* cell, size_t size, void* to) {
    const std::string_view text(static_cast<const char*>(cell), size);
    static_cast<decltype(row)*>(to)->emplace_back(text::trimmed(text));
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  csv_set_delim(&parser, separator);
  csv_set_space_func(&parser, [](unsigned char letter) -> int { return letter == ' '; });
  csv_parse(&parser, line.data(), line.size(), add_cell, nullptr, &row);
  csv_fini(&parser, add_cell, nullptr, &row);
  csv_free(&parser);
  while (!row.empty() && row.back().empty()) row.pop_back();
  return row;
}

std::string cell(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return text.find_first_of(",;\"\t\r\n") == text.npos ? cell : '"' + cell + '"';
}

std::string point(const Pose* pose, int k) {
  if (!pose) return ",,,";
  const Keypoint& point = (*pose)[k];
  if (!std::isfinite(point.x + point.y + point.score)) return ",,,";
  return fmt::format(",{:.3f},{:.3f},{:.4f}", point.x, point.y, point.score);
}

std::string dlc_header(const Skeleton& skeleton, const std::vector<std::string>& animals) {
  std::string scorer = "scorer", individuals = "individuals", parts = "bodyparts", axes = "coords";
  const auto thrice = [](const std::string& text) {
    return fmt::format(",{0},{0},{0}", cell(text));
  };
  for (const std::string& animal : animals) {
    for (const std::string& name : skeleton.names) {
      scorer += thrice("ppap");
      individuals += thrice(text::number(animal) ? "animal" + animal : animal);
      parts += thrice(name);
      axes += ",x,y,likelihood";
    }
  }
  return scorer + '\n' + (animals.size() > 1 ? individuals + '\n' : "") + parts + '\n' + axes +
         '\n';
}

}  // namespace ppap::csv
