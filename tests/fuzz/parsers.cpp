#include "tests/fuzz/parsers.h"

#include <algorithm>
#include <fstream>

#include "data/boxes.h"
#include "data/class_data.h"
#include "data/image.h"
#include "data/metrics.h"
#include "data/tokenizer.h"
#include "ppap/clip/checkpoint.h"
#include "ppap/clip/pickle.h"
#include "ppap/pose/model_file.h"

namespace ppap::test {
namespace {

/// Without write_file's sync, which would take most of the time.
fs::path put(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// Reads every element, so that a sanitizer sees a view that leaves its storage.
void read_all(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.size() <= 1 << 12) copy_of(tensor);
  }
}

/// A bare header gets its length and some data, as a mutation seldom keeps the length right.
void safetensors(std::string_view bytes, const fs::path& folder) {
  std::string file(bytes);
  if (const uint64_t length = bytes.size(); bytes.starts_with('{')) {
    file.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(256, '\0');
  }
  const fs::path path = put(folder / "model.safetensors", file);
  read_all(read_checkpoint(path));
  if (load_safetensors(path).metadata.contains("version")) pose::SavedModel::open(path);
}

void pickle(std::string_view bytes, const fs::path&) {
  static const Tensor storage = zeros({1 << 16}, DType::u8);
  read_all(read_pickle(bytes, [](const std::string&) { return storage; }, "data.pkl"));
}

/// The merges, a form feed, and a text.
void tokenizer(std::string_view bytes, const fs::path& folder) {
  const size_t cut = bytes.find('\f');
  const Tokenizer loaded = Tokenizer::load(put(folder / "merges.txt", bytes.substr(0, cut)));
  for (const int id : loaded.encode_sentence(bytes.substr(cut + 1))) {
    require(id >= 0 && id < loaded.vocabulary_size(), "token {} is out of range", id);
  }
}

/// Labels name other files. Those of a mutated input must not lead out of its folder.
bool stays_inside(std::string_view bytes) {
  for (size_t at = 0; (at = bytes.find_first_of("/\\", at)) != bytes.npos; ++at) {
    if (at == 0 || !std::isalnum(static_cast<uint8_t>(bytes[at - 1]))) return false;
  }
  const auto holds = [&](const char* part) { return bytes.contains(part); };
  return std::ranges::none_of(std::array{"..", "\\x", "\\u", "\\U"}, holds);
}

/// Files with form feeds between them. Each one's first line is its name.
void labels(std::string_view bytes, const fs::path& root) {
  constexpr std::string_view names =
      "annotations/train.json annotations/val.json CollectedData.csv data.yaml labels/a1.txt "
      "skeleton.yaml results.json boxes.csv boxes.json split_zhou_Pets.json";
  require_input(stays_inside(bytes), "names a file elsewhere");
  const fs::path folder = root / "set";
  if (!fs::exists(folder)) {
    for (const char* name : {"a1.png", "a2.png"})
      write_image(folder / "images" / name, Image(40, 30));
  }
  for (const std::string_view name : text::split(names, " ")) fs::remove(folder / name);
  for (const std::string_view file : text::split(bytes, "\f")) {
    const std::string_view name = file.substr(0, file.find('\n'));
    if (text::is_one_of(name, names)) put(folder / name, file.substr(file.find('\n') + 1));
  }

  for (const fs::path& file : {folder / "boxes.csv", folder / "boxes.json"}) {
    if (!fs::exists(file)) continue;
    Findings findings;
    boxes_of_video(read_boxes(file), file, "walk.mp4", findings);
    return;
  }
  if (fs::exists(folder / "split_zhou_Pets.json")) {
    base_classes(few_shot(read_class_data(folder), 2, 1));
    return;
  }
  const PoseData data = read_for_checking(folder, {.pictures = ReadOptions::Pictures::headers});
  data.findings.reject_problems();
  const PoseSet& set = data.splits.back();
  for (const int instance : set.usable()) set.crop_box(instance);
  if (const fs::path results = folder / "results.json"; fs::exists(results)) {
    score_predictions(set, read_coco_results(results, set));
  }
}

}  // namespace

const std::map<std::string, Parser>& parsers() {
  static const std::map<std::string, Parser> all{{"safetensors", safetensors},
                                                 {"pickle", pickle},
                                                 {"tokenizer", tokenizer},
                                                 {"labels", labels}};
  return all;
}

}  // namespace ppap::test
