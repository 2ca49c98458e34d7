#include "data/boxes.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "data/csv.h"
#include "data/labels/labels.h"

namespace ppap {
namespace {

constexpr const char* kAnimalKeys = "animal individual track_id track";

std::vector<BoxEntry> read_coco_boxes(const fs::path& path) {
  const json::Document root = json::read(path);
  std::unordered_map<int64_t, const json::Value*> images;
  for (const json::Value& image : root["images"].items()) {
    if (const auto id = image["id"].integer()) images[*id] = &image;
  }
  std::vector<BoxEntry> entries;
  const auto items = root.is_array() ? root.items() : root["annotations"].items();
  for (size_t i = 0; i < items.size(); ++i) {
    const json::Value& item = items[i];
    if (item["iscrowd"].integer() == 1) continue;
    const auto id = item["image_id"].integer();
    const json::Value& image = id && images.contains(*id) ? *images[*id] : item;
    BoxEntry entry{.place = fmt::format("entry {}", i + 1),
                   .picture = portable_name(image["file_name"].string()),
                   .video = portable_name(image["video"].string()),
                   .image_id = id,
                   .frame = image["frame"].integer(),
                   .category = item["category_id"].integer().value_or(1),
                   .box = labels::read_box(item["bbox"])};
    for (const std::string_view key : text::split(kAnimalKeys, " ")) {
      const auto number = item[key].integer();
      if (entry.animal.empty())
        entry.animal = number ? std::to_string(*number) : item[key].string();
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

// Where a CSV keeps each value; -1 if it does not.
struct Columns {
  char separator = ',';
  int picture = -1, frame = -1, video = -1, animal = -1;
  std::array<int, 4> box{-1, -1, -1, -1};
  bool corners = false;  // the last two of `box` are right and bottom, not width and height

  bool has_box() const { return std::ranges::min(box) >= 0; }
};

Columns read_header(std::string_view line) {
  Columns columns;
  const size_t first = line.find_first_of(",;\t");
  if (first != line.npos) columns.separator = line[first];
  const std::vector<std::string> names = csv::cells(text::folded(line), columns.separator);
  const auto find = [&](const char* aliases) -> int {
    for (size_t i = 0; i < names.size(); ++i) {
      if (text::is_one_of(names[i], aliases)) return i;
    }
    return -1;
  };
  columns.picture = find("image file_name file");
  columns.frame = find("frame");
  // pandas leaves its index unnamed.
  if (columns.picture < 0 && columns.frame < 0 && !names.empty() && names[0].empty())
    columns.picture = 0;
  columns.video = find("video");
  columns.animal = find(kAnimalKeys);
  columns.corners = find("width w") < 0;
  columns.box = {find("x x1 xmin left"), find("y y1 ymin top"),
                 find(columns.corners ? "x2 xmax right" : "width w"),
                 find(columns.corners ? "y2 ymax bottom" : "height h")};
  return columns;
}

std::optional<BoxEntry> read_row(std::string_view line, const Columns& columns) {
  const std::vector<std::string> cells = csv::cells(line, columns.separator);
  const auto cell = [&](int i) { return i >= 0 && i < std::ssize(cells) ? cells[i] : ""; };
  const auto is_blank = [&](int i) {
    return cell(i).empty() || text::is_one_of(text::folded(cell(i)), "nan na");
  };
  if (std::ranges::all_of(columns.box, is_blank)) return {};
  const auto number = [&](int i) {
    const auto value = text::number(text::replaced(cell(i), ',', '.'));
    require_input(value && std::abs(*value) < 1e15, "column {}: '{}' is not a number", i + 1,
                  cell(i));
    return value.value_or(0);
  };
  const auto& [x, y, width, height] = columns.box;
  BoxEntry entry{.picture = portable_name(cell(columns.picture)),
                 .video = portable_name(cell(columns.video)),
                 .animal = cell(columns.animal),
                 .box = {number(x), number(y), number(width), number(height)}};
  if (columns.corners) {
    entry.box.width -= entry.box.x;
    entry.box.height -= entry.box.y;
  }
  if (columns.frame >= 0) entry.image_id = entry.frame = std::llround(number(columns.frame));
  return entry;
}

std::vector<BoxEntry> read_csv_boxes(const fs::path& path) {
  const MappedFile file = text::read(path);
  const std::vector<std::string_view> lines = text::lines(file.bytes);
  Columns columns;
  size_t i = 0;
  while (i < lines.size() && !columns.has_box()) columns = read_header(lines[i++]);
  require_input(columns.has_box() && std::max(columns.picture, columns.frame) >= 0,
                "{}: needs a header row with frame or image, and with x, y, width, height or x1, "
                "y1, x2, y2",
                path.string());
  std::vector<BoxEntry> entries;
  for (; i < lines.size(); ++i) {
    const std::string place = fmt::format("line {}", i + 1);
    auto entry = within(path.string() + ": " + place, [&] { return read_row(lines[i], columns); });
    if (!entry) continue;
    entry->place = place;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

// The entry's own, or else the number that ends its picture's name, or else its image_id.
std::optional<int64_t> frame_of(const BoxEntry& entry) {
  if (entry.frame) return entry.frame;
  const std::string stem = fs::path(entry.picture).stem();
  const auto number = text::number(stem.substr(stem.find_last_not_of("0123456789") + 1));
  return number && *number < 1e15 ? std::llround(*number) : entry.image_id;
}

}  // namespace

std::vector<BoxEntry> read_boxes(const fs::path& path) {
  auto entries =
      has_extension(path, ".csv .tsv .txt") ? read_csv_boxes(path) : read_coco_boxes(path);
  const auto is_fraction = [](const BoxEntry& entry) { return entry.box.longer_side() <= 1; };
  require_input(!std::ranges::all_of(entries, is_fraction),
                "{}: has no box larger than a pixel; give boxes in pixels", path.string());
  return entries;
}

VideoBoxes boxes_of_video(const std::vector<BoxEntry>& entries, const fs::path& source,
                          const fs::path& video, Findings& findings) {
  const std::string full = text::folded(fs::absolute(video).lexically_normal().string());
  FileNotes notes(source.string(), findings);
  VideoBoxes boxes;
  std::map<std::string, int> animals;
  for (const BoxEntry& entry : entries) {
    if (!entry.video.empty() &&
        !full.ends_with(text::folded(("/" / fs::path(entry.video)).string())))
      continue;
    const int64_t frame = frame_of(entry).value_or(-1);
    require_input(frame >= 0, "{}: {}: needs a frame number, counted from 0", source.string(),
                  entry.place);
    if (entry.box.empty()) {
      notes.warn(entry.place, "has an empty box, and is left out");
      continue;
    }
    std::vector<VideoBoxes::Entry>& listed = boxes.frames[frame];
    if (entry.animal.empty() && !listed.empty()) boxes.identified = false;
    const std::string name =
        entry.animal.empty() ? std::to_string(listed.size() + 1) : entry.animal;
    const auto [animal, is_new] = animals.emplace(name, animals.size());
    if (is_new) boxes.animals.push_back(name);
    require_input(!std::ranges::contains(listed, animal->second, &VideoBoxes::Entry::animal),
                  "{}: {}: animal {} has two boxes in frame {}; keep one", source.string(),
                  entry.place, name, frame);
    listed.push_back({animal->second, entry.category, entry.box});
  }
  require_input(!boxes.frames.empty(), "{}: has no box for {}", source.string(), video.string());
  return boxes;
}

}  // namespace ppap
