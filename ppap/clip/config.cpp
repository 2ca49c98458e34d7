#include "ppap/clip/config.h"

#include "tensor/error.h"

namespace ppap {

math::Function ClipConfig::activation_function() const {
  if (activation == Activation::gelu) return math::Gelu{};
  return math::QuickGelu{};
}

void ClipConfig::check(const std::string& source) const {
  ClipConfig copy;
  Settings ranges;
  copy.bind(ranges);
  ranges.read(yaml(), source + ": its configuration");

  require_input(image.is_vit() || (!image.stages.empty() && image.stages.size() <= 6),
                "{}: a ResNet needs 1 to 6 stages, and image.stages has {}", source,
                image.stages.size());
  require_input(image.is_vit() || image.width % 2 == 0, "{}: a ResNet's width must be even, not {}",
                source, image.width);
  require_input(image.channels() % image.heads == 0,
                "{}: {} heads do not divide the image tower's {} channels", source, image.heads,
                image.channels());
  require_input(text.width % text.heads == 0, "{}: {} heads do not divide the text width of {}",
                source, text.heads, text.width);
  require_input(normalisation.mean.size() == 3 && normalisation.deviation.size() == 3,
                "{}: the pixels' mean and deviation need three values each", source);
}

void ClipConfig::bind(Settings& settings, const std::string& prefix) {
  settings.bind(prefix + "image.kind", image.kind, {"vit", "resnet"});
  settings.bind(prefix + "image.size", image.size).range(1, 4096);
  settings.bind(prefix + "image.width", image.width).range(1, 16384);
  settings.bind(prefix + "image.heads", image.heads).range(1, 1024);
  settings.bind(prefix + "image.patch", image.patch).range(1, 256);
  settings.bind(prefix + "image.depth", image.depth).range(1, 256);
  settings.bind(prefix + "image.stages", image.stages).range(1, 256);
  settings.bind(prefix + "image.mean", normalisation.mean).range(0, 1);
  settings.bind(prefix + "image.deviation", normalisation.deviation).range(1e-3, 1e3);
  settings.bind(prefix + "text.width", text.width).range(1, 16384);
  settings.bind(prefix + "text.heads", text.heads).range(1, 1024);
  settings.bind(prefix + "text.depth", text.depth).range(1, 256);
  settings.bind(prefix + "text.context", text.context).range(2, 4096);
  settings.bind(prefix + "embedding", embedding).range(1, 16384);
  settings.bind(prefix + "activation", activation, {"quick_gelu", "gelu"});
}

std::string ClipConfig::yaml() const {
  ClipConfig copy = *this;
  Settings settings;
  copy.bind(settings);
  return settings.yaml();
}

ClipConfig ClipConfig::from_yaml(const std::string& yaml, const std::string& source) {
  ClipConfig config;
  Settings settings;
  config.bind(settings);
  settings.read(yaml, source);
  config.check(source);
  return config;
}

ClipConfig ClipConfig::named(const std::string& name) {
  if (name == "ViT-B/16") return {};
  if (name == "ViT-B/32") return {.image = {.patch = 32}};
  if (name == "ViT-L/14") {
    return {.image = {.width = 1024, .heads = 16, .patch = 14, .depth = 24},
            .text = {.width = 768, .heads = 12},
            .embedding = 768};
  }
  require_input(name == "RN50",
                "unknown architecture '{}'; use ViT-B/16, ViT-B/32, ViT-L/14 or RN50", name);
  return {.image = {.kind = Image::Kind::resnet, .width = 64, .heads = 32, .stages = {3, 4, 6, 3}},
          .embedding = 1024};
}

}  // namespace ppap
