// CLIP's text encoder. It is always frozen, but gradients pass through it to learned tokens.
#pragma once

#include "nn/transformer.h"
#include "ppap/clip/clip.h"

namespace ppap {

/// Token ids from the start token to the end token. Learned token i is written -1 - i.
using Sentence = std::vector<int>;

/// Sentences laid out on the device. Attention is causal, so those that begin alike have the same
/// states until they part: each distinct beginning is one of U nodes, and is computed once.
struct SentenceTree {
  Tensor words;      // [U, W]: each node's position embedding, plus its token's unless learned
  Tensor learned;    // i32 [U]: the learned token, or -1
  Tensor is_fixed;   // [U, 1]: 0 for a learned token, else 1
  Tensor nodes;      // i32 [S, L]: each sentence's nodes, then -1
  Tensor places;     // i32 [U]: one place in `nodes` that holds the node
  Tensor end_nodes;  // i32 [S]
  Tensor end_places;
};

/// With ViT-B's text tower in f32, a chunk of this size holds about 2 GiB for its backward pass.
inline constexpr int64_t default_chunk_tokens = 12288;

class TextTower {
 public:
  /// Pass root / "clip". The token table of a Clip that has weights stays in its file, and is not
  /// among the parameters: only the rows that are used get read.
  TextTower(const Scope& scope, const Clip& clip);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  int width() const { return config_.width; }
  int context() const { return config_.context; }
  int depth() const { return config_.depth; }
  /// The logarithm of the factor on cosines.
  const Tensor& logit_scale() const { return logit_scale_; }

  /// Wide rows [ids, W] of the token table, on the CPU. A learned token's is zero.
  Tensor token_embeddings(const std::vector<int>& ids) const;
  /// Throws an InputError that quotes `text` if `sentence` is longer than the context.
  void check_fits(const Sentence& sentence, const std::string& text) const;
  /// Consecutive chunks of the sentences, each of at most `chunk_tokens` when padded. It copies
  /// from the token and position tables and uploads, so call it outside a step.
  std::vector<SentenceTree> arrange(const std::vector<Sentence>& sentences,
                                    int64_t chunk_tokens = default_chunk_tokens) const;

  /// Features [S, E] in the model's type. `learned[0]` [tokens, W] holds the learned tokens, and
  /// `learned[j]` replaces their states before block j.
  Tensor operator()(const SentenceTree& tree, const std::vector<Tensor>& learned = {}) const;
  /// Features [texts, E] of plain text. One that is too long is an InputError.
  Tensor encode(const std::vector<std::string>& texts) const;

 private:
  SentenceTree tree_of(const std::vector<Sentence>& sentences) const;

  ClipConfig::Text config_;
  Tokenizer tokenizer_;
  Scope scope_;
  Tensor tokens_, positions_;
  Transformer transformer_;
  LayerNorm final_norm_;
  Tensor projection_, logit_scale_;
};

}  // namespace ppap
