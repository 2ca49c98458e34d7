// Looking through folders, and finding the files that labels name.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/file.h"

namespace ppap {

// These answer false where the file system gives an error.
bool is_present(const fs::path& path);
bool is_folder(const fs::path& path);

bool is_hidden(const fs::path& path);
/// `extensions` is a lower-case list such as ".jpg .jpeg".
bool has_extension(const fs::path& path, std::string_view extensions);

/// What `folder` holds, sorted, without hidden entries. Nothing if it is not a folder.
std::vector<fs::path> entries_of(const fs::path& folder);
std::vector<fs::path> files_in(const fs::path& folder, std::string_view extensions);
/// The wanted files in and under `folder`. Links to folders are not followed.
std::vector<fs::path> files_under(const fs::path& folder, bool (*wanted)(const fs::path&));

/// A path from a label file, trimmed, with forward slashes and without "./".
std::string portable_name(std::string_view name);

/// `folder / name`, with as few of the leading folders of `name` dropped as make it exist: labels
/// often hold paths from the machine that they were made on. If none does, `folder / name`.
fs::path rebase(const fs::path& folder, const std::string& name);

/// Finds files as Windows and macOS do, where letter case and the encoding of accents do not count.
class LooseFinder {
 public:
  /// The one existing path that differs from `path` only in those ways, or else `path`.
  fs::path operator()(const fs::path& path);

 private:
  std::map<std::string, std::multimap<std::string, fs::path>> listings_;
};

}  // namespace ppap
