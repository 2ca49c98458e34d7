#include "ppap/prompt/recipe.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensor/error.h"

namespace ppap::prompt {

Recipe Recipe::of(const std::string& method) {
  const auto found = std::ranges::find(method_names, method);
  require_input(found != method_names.end(), "unknown method '{:.50}'; use one of {}", method,
                join(method_names));
  const auto chosen = static_cast<Method>(found - method_names.begin());
  switch (chosen) {
    case Method::cocoop: return {.method = chosen, .epochs = 10, .batch = 1};
    case Method::kgcoop:
      return {.method = chosen, .knowledge_weight = 8, .epochs = 100, .batch = 128};
    case Method::maple:
      return {.method = chosen,
              .length = 2,
              .depth = 9,
              .epochs = 5,
              .batch = 4,
              .learning_rate = 0.0035};
    case Method::pmpo:
      return {.method = chosen,
              .prompts = 4,
              .length = 10,
              .depth = 12,
              .phrase = "",
              .manual_prompt = true,
              .epochs = 6,
              .batch = 4,
              .learning_rate = 0.0035};
    default: return {.method = chosen};
  }
}

Settings Recipe::settings() {
  Settings table;
  table.bind("protocol", protocol, protocol_names);
  table.bind("seed", seed);
  if (method == Method::pmpo || method == Method::kgcoop || !learns()) {
    table.bind("template", manual_template);
    table.bind("ensemble", ensemble);
  }
  if (method == Method::pmpo) {
    table.bind("prompts", prompts).range(1, 64);
    table.bind("depth", depth).range(0, 256);
    table.bind("manual_prompt", manual_prompt);
    table.bind("alpha", alpha).range(-1, 1);
  }
  if (method == Method::maple) table.bind("depth", depth).range(1, 256);
  if (method == Method::kgcoop) table.bind("knowledge_weight", knowledge_weight).range(0);
  if (learns()) {
    table.bind("length", length).range(1, 256);
    table.bind("phrase", phrase);
    table.bind("position", position, {"end", "middle", "front"});
  }
  // Zero-shot CLIP ignores the rest. It takes them so that one script serves all methods.
  table.bind("shots", shots).range(1, 1e6);
  table.bind("epochs", epochs).range(1, 1e6);
  table.bind("batch", batch).range(1, 65536);
  table.bind("learning_rate", learning_rate).range(0);
  table.bind("weight_decay", weight_decay).range(0);
  table.bind("views", views).range(0, 1e4);
  table.bind("chunk_tokens", chunk_tokens).range(1, 1e9);
  return table;
}

std::string Recipe::yaml() const {
  Recipe copy = *this;
  return "method: " + method_names[static_cast<int>(method)] + "\n" + copy.settings().yaml();
}

Recipe Recipe::from_yaml(const std::string& yaml, const std::string& source) {
  // The method decides which keys there are, so it is read first.
  constexpr std::string_view key = "method: ";
  require_input(yaml.starts_with(key), "{}: its recipe does not start with the method", source);
  const std::string method = yaml.substr(key.size(), yaml.find('\n') - key.size());
  Recipe recipe = of(method);
  recipe.settings().read(yaml.substr(key.size() + method.size()), source);
  return recipe;
}

double Recipe::manual_share() const {
  if (!learns()) return 1;
  return !manual_prompt ? 0 : alpha < 0 ? 1.0 / (prompts + 1) : alpha;
}

std::vector<std::string> Recipe::templates(const ClassData& data) const {
  std::string own = data.manual_template;
  if (method == Method::kgcoop && own == "{} texture.") own = "a photo of a {}, a type of texture.";
  if (!manual_template.empty()) own = manual_template;
  if (!ensemble) return {own};
  std::vector<std::string> all{"itap of a {}.",           "a bad photo of the {}.",
                               "a origami {}.",           "a photo of the large {}.",
                               "a {} in a video game.",   "art of the {}.",
                               "a photo of the small {}."};
  // The seven were chosen for ImageNet; other data sets add their own.
  if (!data.name.starts_with("ImageNet") || !manual_template.empty()) all.push_back(own);
  return all;
}

double Recipe::rate(int64_t step, int64_t steps) const {
  const int64_t phases = std::max(epochs, 2);  // a single epoch would be all warm-up
  const int64_t phase = step * phases / steps;
  if (phase == 0) return std::min(1e-5, learning_rate);
  return learning_rate * (1 + std::cos(std::numbers::pi * (phase - 1) / phases)) / 2;
}

}  // namespace ppap::prompt
