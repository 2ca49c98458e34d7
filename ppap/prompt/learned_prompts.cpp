#include "ppap/prompt/learned_prompts.h"

namespace ppap {
namespace {

Sentence sentence_of(const Prompt& prompt, int length, const Tokenizer& tokenizer) {
  require(prompt.before <= length && prompt.group >= 0,
          "prompt '{}': cannot follow token {} of the {} in group {}", prompt.name, prompt.before,
          length, prompt.group);
  Sentence sentence{tokenizer.start_token()};
  const auto add_learned = [&](int first, int last) {
    for (int i = first; i < last; ++i) sentence.push_back(-1 - (prompt.group * length + i));
  };
  const auto add_text = [&](const std::string& text) {
    for (const int token : tokenizer.encode(text)) sentence.push_back(token);
  };
  const int before = prompt.before < 0 ? length : prompt.before;
  add_learned(0, before);
  sentence.append_range(prompt.lead);
  if (before == length) {
    add_text(prompt.name + prompt.suffix);  // together, since punctuation merges
  } else {
    add_text(prompt.name);
    add_learned(before, length);
    add_text(prompt.suffix);
  }
  sentence.push_back(tokenizer.end_token());
  return sentence;
}

}  // namespace

LearnedPrompts::LearnedPrompts(const TextTower& text, int length,
                               const std::vector<Prompt>& prompts, int64_t chunk_tokens)
    : text_(&text) {
  std::vector<Sentence> sentences;
  for (const Prompt& prompt : prompts) {
    text.check_fits(sentences.emplace_back(sentence_of(prompt, length, text.tokenizer())),
                    prompt.name);
  }
  chunks_ = text.arrange(sentences, chunk_tokens);
}

Tensor LearnedPrompts::operator()(const Tensor& context, const std::vector<Tensor>& deep) const {
  const Tensor tokens = reshape(context, {-1, text_->width()});
  std::vector<Tensor> features;
  for (const SentenceTree& chunk : chunks_) {
    const auto encode = [text = text_, chunk, deep](const Tensor& first) {
      std::vector<Tensor> learned{first};
      learned.append_range(deep);
      return (*text)(chunk, learned);
    };
    if (chunks_.size() == 1) return encode(tokens);
    features.push_back(recompute(encode, tokens));
  }
  return concat(features, 0);
}

}  // namespace ppap
