// Text to token ids: CLIP's byte-pair encoding, or plain bytes for towers with random weights.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "tensor/file.h"

namespace ppap {

/// Cheap to copy, and safe to share between threads.
class Tokenizer {
 public:
  /// Ids are the text's UTF-8 bytes, unchanged; the start token is 256 and the end token 257.
  static Tokenizer bytes() { return {}; }

  /// CLIP's tokenizer, from `merges.txt` or `bpe_simple_vocab_16e6.txt.gz`.
  static Tokenizer load(const fs::path& merges);

  /// Without start and end tokens. Text that is not UTF-8 throws InputError.
  std::vector<int> encode(std::string_view text) const;

  /// With start and end tokens, unpadded, of any length.
  std::vector<int> encode_sentence(std::string_view text) const;

  int vocabulary_size() const;
  int start_token() const { return vocabulary_size() - 2; }
  int end_token() const { return vocabulary_size() - 1; }

 private:
  struct Merges;
  std::shared_ptr<const Merges> merges_;
};

}  // namespace ppap
