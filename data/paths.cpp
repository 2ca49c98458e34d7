#include "data/paths.h"

#include <algorithm>

#include "data/text.h"
#include "tensor/error.h"

namespace ppap {

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

bool has_extension(const fs::path& path, std::string_view extensions) {
  return text::is_one_of(text::folded(path.extension().string()), extensions);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  if (!is_folder(folder)) return entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!is_hidden(entry.path()) && entry.path().filename() != "__MACOSX")
      entries.push_back(entry.path());
  }
  require_input(!error, "{}: cannot list the folder: {}", folder.string(), error.message());
  std::ranges::sort(entries, {}, &fs::path::native);
  return entries;
}

std::vector<fs::path> files_in(const fs::path& folder, std::string_view extensions) {
  std::vector<fs::path> files = entries_of(folder);
  std::erase_if(files, [&](const fs::path& file) { return !has_extension(file, extensions); });
  return files;
}

std::vector<fs::path> files_under(const fs::path& folder, bool (*wanted)(const fs::path&)) {
  std::vector<fs::path> paths;
  for (const fs::path& entry : entries_of(folder)) {
    if (!is_folder(entry)) {
      if (wanted(entry)) paths.push_back(entry);
    } else if (!fs::is_symlink(entry)) {
      for (fs::path& inner : files_under(entry, wanted)) paths.push_back(std::move(inner));
    }
  }
  return paths;
}

std::string portable_name(std::string_view name) {
  std::string result = text::replaced(std::string(text::trimmed(name)), '\\', '/');
  const bool tidy = !result.contains("./") && !result.contains("//");
  return tidy ? result : fs::path(result).lexically_normal().string();
}

fs::path rebase(const fs::path& folder, const std::string& name) {
  for (size_t start = 0;; ++start) {
    if (fs::path path = folder / name.substr(start); is_present(path)) return path;
    start = name.find('/', start);
    if (start == name.npos) return folder / name;
  }
}

fs::path LooseFinder::operator()(const fs::path& path) {
  if (is_present(path) || !path.has_parent_path() || !path.has_relative_path()) return path;
  const fs::path folder = (*this)(path.parent_path());
  const auto [listing, is_new] = listings_.try_emplace(folder);
  if (std::error_code unreadable; is_new) {
    for (const fs::path& entry : fs::directory_iterator(folder, unreadable)) {
      listing->second.emplace(text::folded(entry.filename().string()), entry);
    }
  }
  const std::string key = text::folded(path.filename().string());
  return listing->second.count(key) == 1 ? listing->second.find(key)->second : path;
}

}  // namespace ppap
