#include "tensor/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "tensor/error.h"

namespace ppap {

MappedFile map_file(const fs::path& path) {
  // Non-blocking, so that a named pipe is refused below and does not hang here.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) reject("{}: cannot be read: {}", path.string(), std::strerror(errno));
  const std::shared_ptr<void> closer(nullptr, [file](void*) { close(file); });
  struct stat info{};
  require_input(fstat(file, &info) == 0 && S_ISREG(info.st_mode), "{}: is not a file",
                path.string());
  const size_t size = info.st_size;
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (data == MAP_FAILED) fail("{}: cannot be mapped: {}", path.string(), std::strerror(errno));
  return {{static_cast<const char*>(data), size}, {data, [size](void* at) { munmap(at, size); }}};
}

void drop_pages(std::string_view bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  void* first = const_cast<char*>(bytes.data());
  size_t size = bytes.size();
  if (std::align(page, page, first, size)) madvise(first, size / page * page, MADV_DONTNEED);
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces) {
  std::error_code ignored;  // fopen reports a folder that could not be made
  fs::create_directories(path.parent_path(), ignored);
  const std::string draft = fmt::format("{}.{}.part", path.string(), getpid());
  std::FILE* file = std::fopen(draft.c_str(), "wbe");
  if (!file) reject("{}: cannot be written: {}", path.string(), std::strerror(errno));
  bool written = true;
  for (const std::string_view piece : pieces) {
    written = written && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  }
  written = written && std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  written = std::fclose(file) == 0 && written;
  if (written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  std::remove(draft.c_str());
  fail("{}: cannot be written: {}", path.string(), std::strerror(cause));
}

}  // namespace ppap
