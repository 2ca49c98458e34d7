// Reading a file without copying it, and writing one whole or not at all.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace ppap {

namespace fs = std::filesystem;

/// A file's bytes, mapped copy-on-write. They stay valid while a copy of `owner` lives.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// Throws InputError, with the system's reason, if `path` is not a readable file.
MappedFile map_file(const fs::path& path);

/// Takes the whole pages within `bytes` of a mapped file out of this process's memory. They are
/// read again if they are touched, so none of them may have been written to.
void drop_pages(std::string_view bytes);

/// Writes beside `path`, syncs and renames, so a failure leaves an earlier file intact.
/// Makes missing folders.
void write_file(const fs::path& path, std::span<const std::string_view> pieces);
inline void write_file(const fs::path& path, std::string_view bytes) {
  write_file(path, std::span(&bytes, 1));
}

}  // namespace ppap
