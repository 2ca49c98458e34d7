// A caching allocator: it takes large segments from the system, and hands out the best-fitting
// free piece. A training step asks for the same sizes each time, so it soon needs no new segments.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "tensor/backend.h"

namespace ppap {

class CachingAllocator {
 public:
  /// `take` returns a segment aligned to 256 bytes, or null. Segments are whole multiples of 2 MiB.
  CachingAllocator(void* (*take)(size_t bytes), void (*give_back)(void* segment, size_t bytes),
                   size_t smallest_segment)
      : take_(take), give_back_(give_back), smallest_segment_(smallest_segment) {}
  CachingAllocator(const CachingAllocator&) = delete;
  ~CachingAllocator() { trim(); }

  /// Null if the system has no more, even after `trim`.
  void* allocate(size_t bytes);
  /// False if `memory` did not come from this allocator.
  bool release(void* memory);
  /// Gives back the segments that are wholly free.
  void trim();
  MemoryUse use() const;

 private:
  struct Block {
    size_t bytes;
    char* segment;
    bool free;
  };

  void* (*take_)(size_t);
  void (*give_back_)(void*, size_t);
  size_t smallest_segment_;
  mutable std::recursive_mutex mutex_;
  std::map<char*, Block> blocks_;            // by address
  std::set<std::pair<size_t, char*>> free_;  // by size, then address
  MemoryUse use_;
};

}  // namespace ppap
