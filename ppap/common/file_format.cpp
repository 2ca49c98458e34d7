#include "ppap/common/file_format.h"

#include <charconv>

namespace ppap {

TensorFile FileFormat::start() const {
  return {.metadata = {{"format", name}, {"version", std::to_string(version)}}};
}

TensorFile FileFormat::open(const fs::path& path) const {
  TensorFile file = load_safetensors(path);
  const std::string found = file.metadata["format"];
  require_input(found == name, "{}: is not a {} file{}; give one that `{}` wrote", path.string(),
                name, found.empty() ? "" : " but a " + found + " file", command);
  const std::string& text = metadata_of(file, "version", path);
  int number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  require_input(*end == '\0' && number >= 1 && number <= version,
                "{}: has format version {}, and this ppap reads up to {}; use a newer ppap",
                path.string(), text, version);
  return file;
}

const std::string& metadata_of(const TensorFile& file, const char* key, const fs::path& path) {
  const auto found = file.metadata.find(key);
  require_input(found != file.metadata.end(), "{}: its metadata lack '{}'; the file is damaged",
                path.string(), key);
  return found->second;
}

}  // namespace ppap
