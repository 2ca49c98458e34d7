#include "ppap/pose/recipe.h"

#include <algorithm>

namespace ppap::pose {
namespace {

const std::map<std::string, std::string_view>& built_in() {
  static const std::map<std::string, std::string_view> recipes{
#include "recipes.inc"
  };
  return recipes;
}

int block_count(const Recipe& recipe) {
  const ClipConfig::Image& image = recipe.towers.image;
  if (image.is_vit()) return recipe.model.blocks > 0 ? recipe.model.blocks : image.depth;
  int bottlenecks = 0;
  for (const int count : image.stages) bottlenecks += count;
  return bottlenecks;
}

/// How many ViT blocks come after the image tower's parameter `name`.
int blocks_above(const std::string& name, int blocks) {
  const std::string prefix = "clip.visual.transformer.resblocks.";
  if (name.starts_with(prefix)) return blocks - 1 - std::stoi(name.substr(prefix.size()));
  return is_under(name, "clip.visual.ln_post") || name == "clip.visual.proj" ? 0 : blocks;
}

}  // namespace

std::vector<std::string> recipe_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : built_in()) names.push_back(name);
  return names;
}

Normalisation imagenet_normalisation() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

Recipe Recipe::load(const std::string& name, const std::vector<std::string>& assignments) {
  const auto found = built_in().find(name);
  require_input(found != built_in().end() || fs::exists(name),
                "recipe '{}' is neither a file nor one of {}; did you mean '{}'?", name,
                join(recipe_names()), nearest(name, recipe_names()));
  auto recipe =
      from_yaml<Recipe>(found != built_in().end() ? found->second : map_file(name).bytes, name);
  if (name == "default") {
    recipe.open_keys = {"image_size", "target_sigma", "blocks", "frozen_blocks",
                        "drop_path",  "batch",        "epochs"};
  }
  for (const std::string& assignment : assignments) recipe.set(assignment);
  return recipe;
}

void Recipe::set(const std::string& assignment) {
  Settings settings;
  bind(settings);
  open_keys.erase(settings.set(assignment));
}

void Recipe::bind(Settings& settings) {
  model.bind(settings);

  settings.bind("clip", clip);
  settings.bind("vocabulary", vocabulary);
  settings.bind("init", init);
  towers.bind(settings, "towers.");
  settings.bind("normalisation", normalisation, {"imagenet", "clip"});
  settings.bind("frozen_blocks", frozen_blocks).range(0);
  settings.bind("drop_path", drop_path).range(0, 0.99);
  settings.bind("decoder_dropout", decoder_dropout).range(0, 0.99);
  settings.bind("upsampler_init", upsampler_init, {"small", "pytorch"});

  settings.bind("spatial_weight", spatial_weight).range(0);
  settings.bind("gamma", gamma).range(0);
  settings.bind("beta", beta).range(0);
  settings.bind("diversity_loss", diversity_loss);
  settings.bind("kl_loss", kl_loss);

  settings.bind("epochs", epochs).range(1, 1e6);
  settings.bind("steps", steps).range(0, 1e9);
  settings.bind("batch", batch).range(1, 65536);
  settings.bind("seed", seed);
  settings.bind("last_batch", last_batch, {"keep", "drop", "fill"});
  settings.bind("augment.shift_chance", augmentation.shift_chance).range(0, 1);
  settings.bind("augment.shift", augmentation.shift).range(0, 1);
  settings.bind("augment.flip_chance", augmentation.flip_chance).range(0, 1);
  settings.bind("augment.half_body_chance", augmentation.half_body_chance).range(0, 1);
  settings.bind("augment.scale", augmentation.scale).range(0, 0.9);
  settings.bind("augment.rotation_chance", augmentation.rotation_chance).range(0, 1);
  settings.bind("augment.rotation", augmentation.rotation).range(0, 180);
  settings.bind("augment.jitter", augmentation.jitter).range(0, 1);
  settings.bind("augment.loose_chance", augmentation.loose_chance).range(0, 1);
  settings.bind("augment.loose", augmentation.loose).range(1, 16);
  settings.bind("augment.empty_chance", augmentation.empty_chance).range(0, 1);

  settings.bind("learning_rate", learning_rate).range(0);
  settings.bind("weight_decay", weight_decay).range(0);
  settings.bind("beta2", beta2).range(0, 0.999999);
  settings.bind("decay_biases", decay_biases);
  settings.bind("backbone_rate", backbone_rate).range(0);
  settings.bind("layer_decay", layer_decay).range(0, 1);
  settings.bind("max_gradient_norm", max_gradient_norm).range(0);
  settings.bind("schedule", decay, {"drops", "cosine", "plateau"});
  settings.bind("warmup", warmup).range(0, 1);
  settings.bind("warmup_steps", warmup_steps).range(0);

  settings.bind("validate_every", validate_every).range(0);
  settings.bind("keep_best", keep_best);
  settings.bind("micro_batch", micro_batch).range(0);
  settings.bind("recompute", recompute);
  settings.bind("picture_cache", picture_cache).range(0, 1e5);
}

Clip Recipe::open_clip(const Adjust& adjust) {
  Clip opened = clip == "random" ? Clip::random(towers) : Clip::open(clip, vocabulary);
  if (normalisation == Pixels::imagenet) opened.config.normalisation = imagenet_normalisation();
  clip = opened.id;
  towers = opened.config;
  if (!vocabulary.empty()) vocabulary = fs::absolute(vocabulary);
  if (adjust) adjust(*this);

  model.check(towers, "recipe");
  require_input(frozen_blocks <= block_count(*this),
                "recipe: frozen_blocks is {}, but only {} blocks of the image tower are used",
                frozen_blocks, block_count(*this));
  require_input(layer_decay == 1 || towers.image.is_vit(),
                "recipe: layer_decay is for ViTs, and this image tower is a ResNet; set it to 1");
  return opened;
}

int64_t Recipe::length(int samples) const {
  return steps > 0 ? steps : int64_t{epochs} * order(samples).steps_per_epoch();
}

void Recipe::fix_warmup(int samples) {
  if (warmup == 0) warmup = std::min(1.0, static_cast<double>(warmup_steps) / length(samples));
}

Schedule Recipe::schedule() const {
  constexpr Schedule::Decay decays[] = {Schedule::Decay::drops, Schedule::Decay::cosine,
                                        Schedule::Decay::plateau};
  return {.rate = learning_rate,
          .warmup = warmup,
          .decay = decays[static_cast<int>(decay)],
          .drops = {170.0 / 210, 200.0 / 210}};
}

OptimizerOptions Recipe::optimizer() const {
  OptimizerOptions options{.beta2 = beta2, .weight_decay = weight_decay};
  if (max_gradient_norm > 0) options.max_norm = max_gradient_norm;
  options.group = [recipe = *this](const Parameter& parameter, Group& group) {
    const std::string& name = parameter.name;
    if (is_under(name, "clip.visual")) {
      group.rate_factor = recipe.backbone_rate *
                          std::pow(recipe.layer_decay, blocks_above(name, block_count(recipe)));
    }
    const bool is_decoder_norm =
        is_under(name, "context_decoder.decoder") && name.contains(".norm");
    if (is_decoder_norm || (!recipe.decay_biases && name.ends_with("bias"))) group.weight_decay = 0;
  };
  return options;
}

}  // namespace ppap::pose
