#include "ppap/pose/learner.h"

#include <set>

#include "nn/losses.h"
#include "ppap/pose/losses.h"
#include "tensor/philox.h"

namespace ppap::pose {
namespace {

/// Generalised keypoint placement: a name's place among the learned tokens is drawn once.
Init draw_name_positions(const ModelConfig& config, int keypoints, uint64_t seed) {
  constexpr uint32_t purpose = 0x474b50;  // "GKP"
  std::vector<int32_t> positions(keypoints * config.template_count(), config.context_length);
  if (config.method == Method::ppap && config.gkp) {
    Rng rng(seed, purpose);
    for (int32_t& position : positions) position = rng.below(config.context_length + 1);
  }
  return Init::given(tensor_of(positions, {keypoints, -1}));
}

std::vector<Prompt> list_prompts(const std::vector<std::string>& names,
                                 const Tensor& name_positions, bool name_free) {
  const int templates = name_positions.size(1);
  const std::vector<int32_t> positions = name_positions.values<int32_t>();
  std::vector<Prompt> prompts;
  prompts.reserve(positions.size() + templates);
  for (int i = 0; i < positions.size(); ++i) {
    prompts.push_back(
        {.name = names[i / templates], .group = i % templates, .before = positions[i]});
  }
  for (int group = 0; name_free && group < templates; ++group) prompts.push_back({.group = group});
  return prompts;
}

/// The root of the mean squared length of vectors along the last axis, from their squares.
Tensor typical_length(const Tensor& squares) { return sqrt(mean(squares) * squares.size(-1)); }

bool is_text_tower(const std::string& name) {
  return is_under(name, "clip") && !is_under(name, "clip.visual");
}

}  // namespace

KeypointPrompts::KeypointPrompts(const Scope& root, const Clip& clip, const ModelConfig& config,
                                 const std::vector<std::string>& names, bool name_free)
    : text_(root / "clip", clip),
      contexts_(root.parameter("contexts",
                               {config.template_count(), config.context_length, text_.width()},
                               Init::normal(config.method == Method::clamp ? 1 : 0.02))),
      name_positions_(root.buffer("name_positions", {std::ssize(names), config.template_count()},
                                  draw_name_positions(config, names.size(), root.params().seed()))),
      names_(names),
      name_free_(name_free),
      prompts_(placed()) {}

LearnedPrompts KeypointPrompts::placed() const {
  return {text_, static_cast<int>(contexts_.size(1)),
          list_prompts(names_, name_positions_, name_free_)};
}

KeypointPrompts::Encodings KeypointPrompts::operator()() const {
  const Tensor all = prompts_(contexts_);
  const int64_t named = name_positions_.size(), templates = name_positions_.size(1);
  return {reshape(slice(all, 0, 0, named), {named / templates, templates, -1}),
          all.size(0) > named ? slice(all, 0, named, templates) : Tensor()};
}

Learner::Learner(const Scope& root, const Clip& clip, const Recipe& recipe,
                 const std::vector<std::string>& names)
    : recipe_(recipe),
      network_(root, clip, recipe.model, names.size(),
               {.drop_path = recipe.drop_path,
                .decoder_dropout = recipe.decoder_dropout,
                .frozen_blocks = recipe.frozen_blocks,
                .recompute = recipe.recompute}) {
  const ModelConfig& model = recipe.model;
  if (!model.has_prompts()) return;
  prompts_ = std::make_unique<KeypointPrompts>(
      root, clip, model, names,
      model.method == Method::ppap && recipe.diversity_loss && recipe.beta > 0);
  const int keypoints = names.size();
  HeadConfig upsampler{.inputs = keypoints,
                       .width = model.upsampler_width > 0 ? model.upsampler_width : keypoints,
                       .stages = model.stages(clip.config),
                       .keypoints = keypoints};
  if (recipe.upsampler_init == Recipe::Start::pytorch) upsampler.init.reset();
  upsampler_.emplace(root / "upconv_head", upsampler);
  logit_scale_ = root.parameter("logit_scale", {}, Init::constant(std::log(1 / 0.07)));
}

TensorMap Learner::loss(const TensorMap& batch) const {
  const DType dtype = network_.params().dtype();
  const auto labels = [&](const char* name) { return cast(batch.at(name), wide(dtype)); };
  const Targets targets{target_maps(labels("centres"), network_.crop(), dtype), labels("weights")};
  const KeypointPrompts::Encodings text = prompts_ ? (*prompts_)() : KeypointPrompts::Encodings{};
  const PromptState state = network_.prepare(text.keypoints);
  const Network::Outputs out = network_(batch.at("images"), state, targets);

  TensorMap terms{{"pred", heatmap_loss(out.heatmaps, targets)}};
  Tensor total = terms["pred"];
  const auto add = [&](const char* name, double weight, const Tensor& term) {
    terms[name] = term;
    total = total + term * weight;
  };
  if (upsampler_ && recipe_.spatial_weight > 0) {
    add("spatial", recipe_.spatial_weight, heatmap_loss((*upsampler_)(out.scores), targets));
  }
  if (prompts_ && recipe_.gamma > 0) {
    add("feature", recipe_.gamma,
        feature_loss(out.embeddings, mean(out.prompts, 1), labels("points"), targets.weights,
                     logit_scale_, recipe_.model.image_size));
  }
  if (text.templates) add("div", recipe_.beta, diversity_loss(text.templates));
  if (out.log_variance) {
    if (recipe_.kl_loss && recipe_.beta > 0) {
      add("kl", recipe_.beta, gaussian_kl(state.mean, out.log_variance));
    }
    terms["mu_norm"] = typical_length(square(state.mean.detach()));
    terms["sigma_norm"] = typical_length(exp(out.log_variance.detach()));
  }
  terms["loss"] = total;
  return terms;
}

Tensor Learner::encodings() const {
  const NoGrad no_grad;
  return prompts_ ? (*prompts_)().keypoints : Tensor();
}

TensorMap Learner::state() const {
  TensorMap tensors = network_.params().state();
  std::erase_if(tensors, [](const auto& entry) { return is_text_tower(entry.first); });
  return tensors;
}

void Learner::load(const Source& source) const {
  std::set<std::string> modules{"clip.visual"};
  for (const Parameter& parameter : network_.params().all()) {
    modules.insert(parameter.name.substr(0, parameter.name.find('.')));
  }
  modules.erase("clip");
  for (const std::string& module : modules) network_.params().load(source, module);
  if (prompts_) prompts_->place_names();
}

}  // namespace ppap::pose
