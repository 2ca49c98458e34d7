#include "ppap/clip/text_tower.h"

#include <algorithm>

namespace ppap {
namespace {

Tensor token_table(const Scope& scope, const Clip& clip) {
  const Shape shape{clip.tokenizer.vocabulary_size(), clip.config.text.width};
  const std::string name = "token_embedding.weight";
  if (!clip.has_weights()) return scope.parameter(name, shape, Init::normal(0.02));
  const auto found = clip.weights.tensors.find(name);
  require_input(found != clip.weights.tensors.end(), "{}: has no {}", clip.weights.name, name);
  require_input(found->second.shape() == shape,
                "{}: {} is {}, but the vocabulary and the text width call for {}; check that the "
                "vocabulary belongs to these weights",
                clip.weights.name, name, found->second.shape(), shape);
  return found->second;
}

Init matrix_init(const Clip& clip) { return Init::normal(1 / std::sqrt(clip.config.text.width)); }

}  // namespace

TextTower::TextTower(const Scope& scope, const Clip& clip)
    : config_(clip.config.text),
      tokenizer_(clip.tokenizer),
      scope_((clip.has_weights() ? scope.loading(clip.weights) : scope).frozen()),
      tokens_(token_table(scope_, clip)),
      positions_(
          scope_.parameter("positional_embedding", {context(), width()}, Init::normal(0.01))),
      transformer_(scope_ / "transformer", {.width = width(),
                                            .depth = depth(),
                                            .heads = config_.heads,
                                            .activation = clip.config.activation_function(),
                                            .causal = true,
                                            .init = matrix_init(clip)}),
      final_norm_(scope_ / "ln_final", width()),
      projection_(
          scope_.weight("text_projection", {width(), clip.config.embedding}, matrix_init(clip))),
      logit_scale_(scope_.parameter("logit_scale", {}, Init::constant(std::log(1 / 0.07)))) {}

Tensor TextTower::token_embeddings(const std::vector<int>& ids) const {
  const Tensor table = to_device(tokens_, Device::cpu());
  Tensor rows = zeros({std::ssize(ids), width()}, wide(scope_.dtype()));
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (ids[i] >= 0) select(rows, 0, i).assign(select(table, 0, ids[i]));
  }
  return rows;
}

SentenceTree TextTower::tree_of(const std::vector<Sentence>& sentences) const {
  const int length = std::ranges::max(sentences, {}, &Sentence::size).size();
  require(length <= context(), "text tower: {} tokens exceed the context of {}", length, context());

  std::map<std::pair<int, int>, int> children;  // of a node and a token
  std::vector<int> tokens, positions, learned, places, end_nodes, end_places;
  std::vector<int> nodes(sentences.size() * length, -1);
  for (int s = 0; s < std::ssize(sentences); ++s) {
    int node = -1, place = s * length;
    for (const int token : sentences[s]) {
      const auto [child, is_new] = children.try_emplace({node, token}, tokens.size());
      if (is_new) {
        tokens.push_back(token);
        positions.push_back(place % length);
        learned.push_back(token < 0 ? -1 - token : -1);
        places.push_back(place);
      }
      node = nodes[place++] = child->second;
      // CLIP reads the first end token, which a text may also spell out.
      if (token == tokenizer_.end_token()) break;
    }
    end_nodes.push_back(node);
    end_places.push_back(place - 1);
  }

  const Device device = scope_.device();
  const auto upload = [&](const std::vector<int>& values, const Shape& shape = {-1}) {
    return tensor_of(values, shape, device);
  };
  return {
      .words = to_device(token_embeddings(tokens), device) + gather(positions_, upload(positions)),
      .learned = upload(learned),
      .is_fixed = less(upload(learned, {-1, 1}), 0.0),
      .nodes = upload(nodes, {-1, length}),
      .places = upload(places),
      .end_nodes = upload(end_nodes),
      .end_places = upload(end_places)};
}

Tensor TextTower::operator()(const SentenceTree& tree, const std::vector<Tensor>& learned) const {
  const auto& blocks = transformer_.blocks;
  require(learned.size() <= blocks.size(), "text tower: learned tokens for {} of {} blocks",
          learned.size(), blocks.size());
  Tensor x = tree.words;  // [U, W]
  for (size_t j = 0; j < blocks.size(); ++j) {
    if (j < learned.size()) x = (j == 0 ? x : x * tree.is_fixed) + gather(learned[j], tree.learned);
    x = cast(x, scope_.dtype());
    // Only attention needs whole sentences, and of the last block only the ends are read.
    const TransformerBlock& block = blocks[j];
    const SelfAttention& layer = block.attention;
    const bool is_last = j + 1 == blocks.size();
    const Tensor qkv = linear(block.attention_norm(x), layer.in_weight, layer.in_bias);
    const Tensor mixed = self_attention(gather(qkv, tree.nodes), layer.heads, true);
    x = layer.out(gather(reshape(mixed, {-1, width()}), is_last ? tree.end_places : tree.places),
                  {.residual = is_last ? gather(x, tree.end_nodes) : x});
    x = block.mlp(block.mlp_norm(x), {.residual = x});
  }
  return matmul(final_norm_(x), projection_);
}

void TextTower::check_fits(const Sentence& sentence, const std::string& text) const {
  const auto learned = std::ranges::count_if(sentence, [](int token) { return token < 0; });
  require_input(std::ssize(sentence) <= context(),
                "'{:.200}' needs {} tokens, counting the start, the end{}, and the limit is {}; "
                "shorten it",
                text, sentence.size(),
                learned > 0 ? fmt::format(" and {} learned ones", learned) : "", context());
}

Tensor TextTower::encode(const std::vector<std::string>& texts) const {
  std::vector<Sentence> sentences;
  for (const std::string& text : texts) {
    check_fits(sentences.emplace_back(tokenizer_.encode_sentence(text)), text);
  }
  std::vector<Tensor> features;
  for (const SentenceTree& tree : arrange(sentences, default_chunk_tokens)) {
    features.push_back((*this)(tree));
  }
  return concat(features, 0);
}

std::vector<SentenceTree> TextTower::arrange(const std::vector<Sentence>& sentences,
                                             int64_t chunk_tokens) const {
  require(!sentences.empty(), "text tower: needs at least one sentence");
  std::vector<SentenceTree> trees;
  std::vector<Sentence> chunk;
  int64_t longest = 0;
  for (const Sentence& sentence : sentences) {
    longest = std::max<int64_t>(longest, sentence.size());
    if (!chunk.empty() && longest * (std::ssize(chunk) + 1) > chunk_tokens) {
      trees.push_back(tree_of(chunk));
      chunk.clear();
      longest = sentence.size();
    }
    chunk.push_back(sentence);
  }
  trees.push_back(tree_of(chunk));
  return trees;
}

}  // namespace ppap
