// A CLIP model before it is put on a device: its sizes, its tokenizer and its weights.
#pragma once

#include "data/tokenizer.h"
#include "nn/params.h"
#include "ppap/clip/config.h"

namespace ppap {

/// OpenAI's ViT-B/16.
inline constexpr const char* default_clip = "timm/vit_base_patch16_clip_224.openai";

struct Clip {
  ClipConfig config;
  Tokenizer tokenizer;
  /// Under OpenAI's names, on the CPU, in the type that the file has. Where there are none, a
  /// tower takes its values as any module does: from a scope that is loading, or else at random.
  Source weights;
  std::string id = "random";  // a hub id or an absolute path, for `open`
  /// Of the names, shapes and a sample of the values: the same from any container. Empty if random.
  std::string hash;

  /// A Hugging Face id, a folder or a checkpoint file. The vocabulary is `vocabulary` if given,
  /// else the one beside the weights, else OpenAI's from the hub. "random" gives a random ViT-B/16.
  static Clip open(const std::string& name, const fs::path& vocabulary = {});
  /// From tensors that are already in memory, under OpenAI's, open_clip's or transformers' names.
  /// Sizes come from their shapes, with heads 64 wide and QuickGELU.
  static Clip from_tensors(Source stored, const Tokenizer& tokenizer);
  /// No weights, and bytes as tokens.
  static Clip random(const ClipConfig& config);

  bool has_weights() const { return !weights.tensors.empty(); }
};

/// The tokenizer that `Clip::open` would give, without fetching or reading any weights.
Tokenizer open_tokenizer(const std::string& name, const fs::path& vocabulary = {});

}  // namespace ppap
