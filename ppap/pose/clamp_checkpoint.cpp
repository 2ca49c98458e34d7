// Reads the .pth files that CLAMP's own code trains. They hold no settings, so sizes come from
// shapes and the rest is as published.
#include "ppap/clip/checkpoint.h"
#include "ppap/pose/model_file.h"

namespace ppap::pose {
namespace {

Skeleton ap10k_skeleton() {
  return skeleton_from_names({"left_eye", "right_eye", "nose", "neck", "root_of_tail",
                              "left_shoulder", "left_elbow", "left_front_paw", "right_shoulder",
                              "right_elbow", "right_front_paw", "left_hip", "left_knee",
                              "left_back_paw", "right_hip", "right_knee", "right_back_paw"});
}

/// Capped, so that it fits an int until the configuration is checked.
int size_in(const Source& source, const std::string& name, int rank, int axis) {
  const auto found = source.tensors.find(name);
  require_input(found != source.tensors.end() && found->second.rank() == rank,
                "{}: has no {} with {} axes, so it is not a trained CLAMP model", source.name, name,
                rank);
  return std::min<int64_t>(found->second.size(axis), 1 << 20);
}

ModelConfig config_of(const Source& source) {
  ModelConfig config{.method = Method::clamp,
                     .head_width = size_in(source, "keypoint_head.final_layer.weight", 4, 1),
                     .context_length = size_in(source, "contexts", 3, 1),
                     .decoder_width = size_in(source, "context_decoder.text_proj.1.weight", 2, 0)};
  while (source.tensors.contains(
      fmt::format("keypoint_head.deconv_layers.{}.weight", 3 * config.head_stages))) {
    ++config.head_stages;
  }
  return config;
}

/// Runs the checkpoint's own text tower on its learned tokens.
Tensor encode_prompts(const Clip& clip, const SavedModel& saved) {
  const int64_t keypoints = saved.skeleton.size();
  Source tokens{{{"contexts", saved.weights.tensors.at("contexts")},
                 {"name_positions", full({keypoints, 1}, saved.config.context_length, DType::i32)}},
                saved.weights.name};
  Params params;
  const KeypointPrompts prompts(params.root().frozen().loading(std::move(tokens)), clip,
                                saved.config, saved.skeleton.prompts);
  return prompts().keypoints;
}

}  // namespace

SavedModel read_clamp_checkpoint(const fs::path& path, const fs::path& vocabulary) {
  SavedModel saved{.skeleton = ap10k_skeleton(), .weights = {.name = path.string()}};
  Source towers{{{"logit_scale", zeros({})}}, path.string()};
  for (const auto& [name, tensor] : read_checkpoint(path)) {
    const std::string rest = name.substr(name.find('.') + 1);
    if (is_under(name, "backbone")) {
      towers.tensors["visual." + rest] = saved.weights.tensors["clip.visual." + rest] = tensor;
    } else if (is_under(name, "text_encoder")) {
      towers.tensors[rest] = tensor;
    } else {
      saved.weights.tensors[name] = tensor;
    }
  }
  saved.config = config_of(saved.weights);
  const int keypoints = size_in(saved.weights, "keypoint_head.final_layer.weight", 4, 0);
  require_input(keypoints == saved.skeleton.size(),
                "{}: has {} keypoints and does not name them; only CLAMP models of AP-10K's 17 can "
                "be read",
                path.string(), keypoints);

  Clip clip = Clip::from_tensors(std::move(towers), open_tokenizer(default_clip, vocabulary));
  clip.config.normalisation = imagenet_normalisation();
  // CLAMP runs ViT-L's text tower with 8 heads, though CLIP trained it with 12.
  if (clip.config.text.width == 768) clip.config.text.heads = 8;
  saved.towers = clip.config;
  saved.config.image_size = clip.config.image.size;
  // Reading it back applies each key's limits.
  saved.config = from_yaml<ModelConfig>(to_yaml(saved.config), path.string());
  saved.config.check(saved.towers, path.string());
  saved.weights.tensors["prompt_encodings"] = encode_prompts(clip, saved);
  return saved;
}

}  // namespace ppap::pose
