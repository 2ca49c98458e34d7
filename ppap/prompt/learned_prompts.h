// Learned tokens placed around names: the one prompt mechanism of PPAP, CLAMP and the classifiers.
#pragma once

#include "ppap/clip/text_tower.h"

namespace ppap {

/// start, context[group, 0 : before], name, context[group, before : length], suffix, end
struct Prompt {
  std::string name;  // may be empty
  int group = 0;
  int before = -1;        // -1 puts the name after all the learned tokens
  std::string suffix;     // such as "."
  std::vector<int> lead;  // fixed tokens that go just before the name
};

class LearnedPrompts {
 public:
  /// Each group has `length` learned tokens. A prompt that does not fit the tower's context is an
  /// InputError that gives its name. `text` must outlive this and hold its final weights.
  /// More than `chunk_tokens` tokens are run in chunks, which backward recomputes one at a time.
  LearnedPrompts(const TextTower& text, int length, const std::vector<Prompt>& prompts,
                 int64_t chunk_tokens = default_chunk_tokens);

  /// Features [prompts, E] in the model's type, from `context` [groups, length, W] or [length, W].
  /// `deep[j]`, a parameter [groups length, W], replaces the learned tokens before block j + 1.
  /// Uploads nothing, so it can be part of a captured step.
  Tensor operator()(const Tensor& context, const std::vector<Tensor>& deep = {}) const;

 private:
  const TextTower* text_;
  std::vector<SentenceTree> chunks_;
};

}  // namespace ppap
