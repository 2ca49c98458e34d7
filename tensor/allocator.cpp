#include "tensor/allocator.h"

#include <algorithm>

namespace ppap {
namespace {

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

void* CachingAllocator::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), 256);
  const std::lock_guard lock(mutex_);
  auto fit = free_.lower_bound({bytes, nullptr});
  if (fit == free_.end()) {
    size_t size = round_up(std::max(bytes, smallest_segment_), 2 << 20);
    auto* segment = static_cast<char*>(take_(size));
    if (!segment) {
      trim();
      size = round_up(bytes, 2 << 20);
      segment = static_cast<char*>(take_(size));
    }
    if (!segment) return nullptr;
    blocks_[segment] = {size, segment, true};
    fit = free_.emplace(size, segment).first;
  }
  const auto [size, memory] = *fit;
  free_.erase(fit);
  Block& block = blocks_[memory];
  block = {bytes, block.segment, false};
  if (size > bytes) {
    blocks_[memory + bytes] = {size - bytes, block.segment, true};
    free_.emplace(size - bytes, memory + bytes);
  }
  use_.in_use += bytes;
  use_.peak = std::max(use_.peak, use_.in_use);
  return memory;
}

bool CachingAllocator::release(void* memory) {
  const std::lock_guard lock(mutex_);
  auto block = blocks_.find(static_cast<char*>(memory));
  if (block == blocks_.end()) return false;
  use_.in_use -= block->second.bytes;
  const auto take_if_free = [&](auto neighbour) {
    return neighbour->second.segment == block->second.segment &&
           free_.erase({neighbour->second.bytes, neighbour->first}) > 0;
  };
  if (const auto next = std::next(block); next != blocks_.end() && take_if_free(next)) {
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && take_if_free(std::prev(block))) {
    std::prev(block)->second.bytes += block->second.bytes;
    block = std::prev(blocks_.erase(block));
  }
  block->second.free = true;
  free_.emplace(block->second.bytes, block->first);
  return true;
}

void CachingAllocator::trim() {
  const std::lock_guard lock(mutex_);
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    const auto next = std::next(block);
    const auto [bytes, segment, free] = block->second;
    if (free && block->first == segment &&
        (next == blocks_.end() || next->second.segment != segment)) {
      free_.erase({bytes, segment});
      give_back_(segment, bytes);
      blocks_.erase(block);
    }
    block = next;
  }
}

MemoryUse CachingAllocator::use() const {
  const std::lock_guard lock(mutex_);
  return use_;
}

}  // namespace ppap
