// A quick hash that detects damage and change. It is no defence against forgery.
#pragma once

#include <bit>
#include <cstring>

#include "tensor/error.h"

namespace ppap {

/// FNV-1a on eight bytes at a time, with a rotation so that high bits reach low ones. Each step can
/// be undone, so a change to any one word always shows.
class Digest {
 public:
  void add(std::string_view bytes) {
    mix(bytes.size());
    uint64_t word = 0;
    for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
      std::memcpy(&word, bytes.data(), 8);
      mix(word);
    }
    for (const unsigned char byte : bytes) mix(byte);
  }
  std::string text() const { return fmt::format("{:016x}", hash_); }

 private:
  void mix(uint64_t word) { hash_ = std::rotl((hash_ ^ word) * 0x100000001b3, 29); }
  uint64_t hash_ = 0xcbf29ce484222325;
};

}  // namespace ppap
