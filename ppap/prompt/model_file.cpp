#include "ppap/prompt/model_file.h"

#include "ppap/common/file_format.h"
#include "ppap/common/json.h"

namespace ppap::prompt {
namespace {
constexpr FileFormat model_format{"ppap-prompt", 1, "ppap prompt train"};
}

void ModelFile::save(const fs::path& path) const {
  TensorFile file = model_format.start();
  file.tensors = weights.tensors;
  file.metadata.insert({{"recipe", recipe.yaml()},
                        {"clip", clip},
                        {"clip_hash", clip_hash},
                        {"towers", towers.yaml()},
                        {"vocabulary", vocabulary},
                        {"data", data.name},
                        {"template", data.manual_template},
                        {"classes", Json(data.classes).dump()}});
  save_safetensors(path, file);
}

ModelFile ModelFile::load(const fs::path& path) {
  const std::string source = fs::is_directory(path) ? path / "model.safetensors" : path;
  TensorFile file = model_format.open(source);
  auto& metadata = file.metadata;
  ModelFile model{.recipe = Recipe::from_yaml(metadata["recipe"], source),
                  .clip = metadata["clip"],
                  .clip_hash = metadata["clip_hash"],
                  .vocabulary = metadata["vocabulary"],
                  .towers = ClipConfig::from_yaml(metadata["towers"], source),
                  .data = {.name = metadata["data"], .manual_template = metadata["template"]},
                  .weights = {std::move(file.tensors), source}};
  const Json classes = Json::parse(metadata["classes"], source);
  for (const Json& name : classes.items()) model.data.classes.push_back(name.text());
  return model;
}

Clip ModelFile::open_clip(const std::string& name, const fs::path& other_vocabulary) const {
  require_input(!name.empty() || !clip.starts_with('/') || fs::exists(clip),
                "{}: its CLIP, {}, is not there; say where it is with --clip", weights.name, clip);
  const bool use_own = other_vocabulary.empty() && fs::exists(vocabulary);
  Clip found =
      Clip::open(name.empty() ? clip : name, use_own ? fs::path(vocabulary) : other_vocabulary);
  require_input(found.hash == clip_hash,
                "{}: was trained on {}, and {} has other weights; give that CLIP with --clip",
                weights.name, clip, found.id);
  // A bare copy of the weights does not say which activation they need.
  if (found.has_weights()) found.config = towers;
  return found;
}

}  // namespace ppap::prompt
