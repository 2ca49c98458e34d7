#include "ppap/prompt/classifier.h"

#include "nn/losses.h"

namespace ppap::prompt {
namespace {

Recipe checked(const Recipe& recipe, const ClipConfig& clip) {
  int blocks = clip.image.is_vit() ? clip.image.depth : 0;
  if (recipe.method == Method::maple) blocks = std::min(blocks, clip.text.depth);
  require_input(blocks > 0 || recipe.depth == 0,
                "prompts in the image tower need a ViT, and this CLIP has a ResNet; use another "
                "--clip, a method that prompts only the text, or PMPO with --set depth=0");
  require_input(recipe.depth <= blocks,
                "depth is {0}, and this CLIP has {1} blocks; use --set depth={1}", recipe.depth,
                blocks);
  require_input(recipe.depth == 0 || recipe.prompts <= recipe.depth,
                "each of the {} prompts needs an image block of its own, and depth is {}; lower "
                "prompts or raise depth",
                recipe.prompts, recipe.depth);
  return recipe;
}

std::vector<int> phrase_tokens(const Recipe& recipe, const Tokenizer& tokenizer) {
  std::vector<int> tokens = tokenizer.encode(recipe.phrase);
  if (std::ssize(tokens) < recipe.length) tokens.clear();
  return tokens;
}

std::string filled(const std::string& pattern, const std::string& name) {
  require_input(pattern.contains("{}"), "the template '{}' has no {{}} for the class's name",
                pattern);
  std::string text = pattern;
  for (size_t at = 0; (at = text.find("{}", at)) != text.npos; at += name.size()) {
    text.replace(at, 2, name);
  }
  return text;
}

}  // namespace

Weights::Weights(const Scope& scope, const ClipConfig& clip, const Recipe& recipe,
                 const Tensor& phrase) {
  if (!recipe.learns()) return;
  const int width = clip.text.width;
  const Shape shape{recipe.prompts, recipe.length, width};
  const Init random = Init::normal(0.02);
  context = scope.parameter("context", shape, phrase ? Init::given(expand(phrase, shape)) : random);

  // MaPLe's projections after the first all start as copies of one draw.
  const auto shared_draw = [&](const Shape& size, uint64_t stream) {
    const Tensor draw = uniform(size, 2 * scope.params().seed() + stream);
    return (draw * 2.0 - 1.0) / std::sqrt(width);
  };
  for (int j = 0; j < recipe.depth; ++j) {
    Scope place = scope / "projections" / j;
    if (recipe.method == Method::maple && j > 0) {
      deep.push_back((scope / "deep").parameter(std::to_string(j), shape.without(0), random));
      place = place.loading({{{"weight", shared_draw({clip.image.width, width}, 0)},
                              {"bias", shared_draw({clip.image.width}, 1)}}});
    }
    projections.emplace_back(place, width, clip.image.width);
  }
  if (recipe.method == Method::cocoop) {
    const int hidden = std::max(clip.embedding / 16, 1);
    meta_net = {Linear(scope / "meta_net" / 0, clip.embedding, hidden),
                Linear(scope / "meta_net" / 1, hidden, width)};
  }
}

Classifier::Classifier(const Scope& root, const Clip& clip, const Recipe& recipe)
    : recipe_(checked(recipe, clip.config)),
      image_((root / "clip").frozen(), clip),
      text_(root / "clip", clip),
      phrase_(phrase_tokens(recipe, clip.tokenizer)),
      weights_(root / "prompt", clip.config, recipe,
               phrase_.empty() ? Tensor()
                               : slice(text_.token_embeddings(phrase_), 0, 0, recipe.length)) {}

Classes Classifier::prepare(const std::vector<std::string>& names,
                            const std::vector<std::string>& templates) const {
  Classes classes{std::ssize(names)};
  if (recipe_.learns()) {
    const int length = recipe_.length;
    const int before[] = {length, length / 2, 0};  // by position
    // What the context does not cover of the phrase stays as text: MaPLe's "of a".
    const std::vector<int> lead(phrase_.begin() + (phrase_.empty() ? 0 : length), phrase_.end());
    std::vector<Prompt> prompts;
    for (int group = 0; group < recipe_.prompts; ++group) {
      for (const std::string& name : names) {
        prompts.push_back({name, group, before[static_cast<int>(recipe_.position)], ".", lead});
      }
    }
    classes.prompts.emplace(text_, length, prompts, recipe_.chunk_tokens);
  }
  if (recipe_.manual_share() > 0 || recipe_.knowledge_weight > 0) {
    std::vector<std::string> texts;
    for (const std::string& pattern : templates) {
      for (const std::string& name : names) texts.push_back(filled(pattern, name));
    }
    const Shape by_template{std::ssize(templates), classes.count, -1};
    classes.manual = unit(mean(reshape(unit(text_.encode(texts)), by_template), 0));
  }
  return classes;
}

std::vector<Tensor> Classifier::image_prompts() const {
  std::vector<Tensor> prompts;
  prompts.reserve(recipe_.depth);
  for (int j = 0; j < recipe_.depth; ++j) {
    // PMPO gives each of its N prompts a range of blocks; MaPLe has a prompt for each block.
    const Tensor tokens = j > 0 && recipe_.method == Method::maple
                              ? weights_.deep[j - 1]
                              : select(weights_.context, 0, j * recipe_.prompts / recipe_.depth);
    prompts.push_back(weights_.projections[j](tokens));
  }
  return prompts;
}

Tensor Classifier::image_features(const Tensor& pictures,
                                  const std::vector<Tensor>& prompts) const {
  return unit(image_.embed(pictures, prompts));
}

/// w = (1 - share) mean over n of unit(t[n]) + share unit(h)
Tensor Classifier::features_with(const Classes& classes, const Tensor& context) const {
  if (!classes.prompts) return classes.manual;
  const double share = recipe_.manual_share();
  Tensor learned = unit((*classes.prompts)(context, weights_.deep));
  if (recipe_.prompts == 1 && share == 0) return learned;
  learned = mean(reshape(learned, {recipe_.prompts, classes.count, -1}), 0);
  return unit(share == 0 ? learned : learned * (1 - share) + classes.manual * share);
}

Tensor Classifier::class_features(const Classes& classes) const {
  return weights_.meta_net.empty() ? features_with(classes, weights_.context) : Tensor();
}

Tensor Classifier::logits(const Classes& classes, const Tensor& x, const Tensor& w) const {
  const Tensor scaled = x * exp(text_.logit_scale());
  if (w) return linear(scaled, w);
  const auto& layers = weights_.meta_net;
  const Tensor shifts = layers.at(1)(layers[0](x, {.activation = math::Relu{}}));
  std::vector<Tensor> rows;
  for (int64_t b = 0; b < x.size(0); ++b) {
    const Tensor own = features_with(classes, weights_.context + select(shifts, 0, b));
    rows.push_back(linear(slice(scaled, 0, b, 1), own));
  }
  return concat(rows, 0);
}

TensorMap Classifier::loss(const Classes& classes, const TensorMap& batch) const {
  const Tensor& labels = batch.at("labels");
  const Tensor x = batch.contains("features")
                       ? batch.at("features")
                       : image_features(batch.at("pictures"), image_prompts());
  const Tensor w = class_features(classes), scores = logits(classes, x, w);
  Tensor loss = cross_entropy(scores, labels);
  if (recipe_.knowledge_weight > 0) {
    loss = loss + (1.0 - mean(sum(w * classes.manual, -1))) * recipe_.knowledge_weight;
  }
  return {{"loss", loss}, {"accuracy", mean(equal(argmax(scores.detach(), -1), labels))}};
}

}  // namespace ppap::prompt
