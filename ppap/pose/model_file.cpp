#include "ppap/pose/model_file.h"

namespace ppap::pose {
namespace {

constexpr FileFormat model_format{"ppap-pose", 1, "ppap train"};

Tensor checked_encodings(const SavedModel& saved) {
  if (!saved.config.has_prompts()) return {};
  const Shape shape{saved.skeleton.size(), saved.config.template_count(), saved.towers.embedding};
  const auto found = saved.weights.tensors.find("prompt_encodings");
  require_input(found != saved.weights.tensors.end() && found->second.shape() == shape,
                "{}: has no prompt_encodings of shape {}; the file is damaged", saved.weights.name,
                shape);
  return found->second;
}

}  // namespace

void save_model(const fs::path& path, const Learner& learner, const Recipe& recipe,
                const Skeleton& skeleton, const std::string& clip_hash) {
  TensorFile file = model_format.start();
  file.metadata.insert({{"model", to_yaml(recipe.model)},
                        {"towers", recipe.towers.yaml()},
                        {"skeleton", skeleton_to_json(skeleton)},
                        {"clip", recipe.clip},
                        {"clip_hash", clip_hash},
                        {"recipe", to_yaml(recipe)}});
  file.tensors = learner.state();
  if (const Tensor encodings = learner.encodings()) file.tensors["prompt_encodings"] = encodings;
  for (auto& [name, tensor] : file.tensors) {
    if (tensor.dtype() == DType::bf16) tensor = widen(tensor);
  }
  save_safetensors(path, file);
}

SavedModel SavedModel::open(const fs::path& path, const fs::path& vocabulary) {
  if (fs::is_directory(path)) {
    const fs::path inside = path / "model.safetensors";
    require_input(fs::exists(inside), "{}: holds no model.safetensors; {}", path.string(),
                  fs::exists(path / "run.yaml") ? "finish the run with `ppap train --resume`"
                                                : "give a run folder or a model file");
    return open(inside);
  }
  if (path.extension() == ".pth") return read_clamp_checkpoint(path, vocabulary);
  TensorFile file = model_format.open(path);
  const std::string name = path.string();
  SavedModel saved{from_yaml<ModelConfig>(metadata_of(file, "model", path), name),
                   ClipConfig::from_yaml(metadata_of(file, "towers", path), name)};
  saved.config.check(saved.towers, name);
  const std::string& skeleton = metadata_of(file, "skeleton", path);
  try {
    saved.skeleton = skeleton_from_json(skeleton);
  } catch (const InputError& error) {
    reject("{}: {}", name, error.what());
  }
  saved.recipe = file.metadata["recipe"];
  saved.clip_hash = file.metadata["clip_hash"];
  saved.weights = {std::move(file.tensors), name};
  return saved;
}

Model::Model(const SavedModel& saved, Device device, DType dtype, const PredictOptions& options,
             uint64_t seed)
    : params_(device, dtype, seed),
      network_(params_.root().frozen().loading({saved.weights.tensors, saved.weights.name, true}),
               Clip::random(saved.towers), saved.config, saved.skeleton.size()),
      predictor_(network_, checked_encodings(saved), saved.skeleton, options) {}

}  // namespace ppap::pose
