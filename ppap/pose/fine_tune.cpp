#include "ppap/pose/fine_tune.h"

#include <algorithm>
#include <set>

namespace ppap::pose {
namespace {

Recipe recipe_of(const SavedModel& saved) {
  require_input(!saved.recipe.empty(), "{}: --init needs a model that `ppap train` wrote",
                saved.weights.name);
  return from_yaml<Recipe>(saved.recipe, saved.weights.name);
}

/// How one axis of a weight is indexed: other things, and then `runs` lists of all the keypoints.
struct Axis {
  int64_t size, old_size;
  int runs = 0;

  /// The old index of each index, or -1. Empty if the two sizes do not fit.
  std::vector<int64_t> sources(const std::vector<int>& kept, int old_keypoints) const {
    const int64_t others = size - runs * std::ssize(kept);
    if (others < 0 || others != old_size - runs * old_keypoints) return {};
    std::vector<int64_t> indices;
    indices.reserve(size);
    for (int64_t i = 0; i < others; ++i) indices.push_back(i);
    for (int run = 0; run < runs; ++run) {
      for (const int k : kept) indices.push_back(k < 0 ? -1 : others + run * old_keypoints + k);
    }
    return indices;
  }
};

/// The `runs` of a weight's first two axes, in the layouts of docs/files.md.
std::array<int, 2> keypoint_runs(const std::string& name, const ModelConfig& config) {
  // The score upsampler is as wide as the skeleton, unless a recipe says otherwise.
  if (is_under(name, "upconv_head") && config.upsampler_width == 0) return {1, 1};
  if (name == "fusion.weight") return {1, config.samples};
  const bool reads_scores = config.has_prompts() && name.ends_with("_head.deconv_layers.0.weight");
  return {reads_scores || name.contains("_head.final_layer.") || name == "name_positions" ||
              name == "fusion.bias" || name == "fusion.query",
          0};
}

/// `fresh`, with whatever `old` has learned for the same keypoints. Absent if they do not fit.
Tensor merged(const Tensor& fresh, const Tensor& old, std::array<int, 2> runs,
              const std::vector<int>& kept, int old_keypoints) {
  if (runs[0] == 0) return fresh.shape() == old.shape() ? old : Tensor();
  if (fresh.rank() != old.rank()) return {};
  const auto sources = [&](int axis) {
    if (axis >= fresh.rank()) return std::vector<int64_t>{0};
    return Axis{fresh.size(axis), old.size(axis), runs[axis]}.sources(kept, old_keypoints);
  };
  const std::vector<int64_t> rows = sources(0), columns = sources(1);
  if (rows.empty() || columns.empty()) return {};
  const int64_t inner = fresh.size() / (std::ssize(rows) * std::ssize(columns));
  const int64_t old_columns = old.rank() > 1 ? old.size(1) : 1;
  if (old.size() != old.size(0) * old_columns * inner) return {};

  std::vector<float> values = fresh.values();
  const std::vector<float> learned = old.values();
  auto to = values.begin();
  for (const int64_t row : rows) {
    for (const int64_t column : columns) {
      if (row >= 0 && column >= 0)
        std::copy_n(learned.begin() + (row * old_columns + column) * inner, inner, to);
      to += inner;
    }
  }
  return dense(tensor_of(values, fresh.shape()), fresh.dtype(), {});
}

}  // namespace

Recipe recipe_for_init(const fs::path& model, const std::string& name,
                       const std::vector<std::string>& assignments) {
  const SavedModel saved = SavedModel::open(model);
  const Recipe own = recipe_of(saved);
  Recipe recipe = name.empty() ? own : Recipe::load(name);
  if (name.empty()) recipe.steps = 0;  // it may be what an earlier time budget came to
  recipe.init = fs::absolute(saved.weights.name);
  recipe.model = own.model;
  recipe.clip = own.clip;
  recipe.vocabulary = own.vocabulary;
  recipe.towers = own.towers;
  recipe.normalisation = own.normalisation;
  // A random text tower follows from the seed, and is not in the file.
  if (own.clip == "random") recipe.seed = own.seed;
  if (!own.towers.image.is_vit()) recipe.layer_decay = 1;
  recipe.open_keys.clear();  // the model has its size
  for (const std::string& assignment : assignments) recipe.set(assignment);
  return recipe;
}

std::vector<std::string> start_from_model(const Learner& learner, const Recipe& recipe,
                                          const Skeleton& skeleton, const std::string& clip_hash) {
  const SavedModel saved = SavedModel::open(recipe.init);
  std::vector<int> kept;
  std::vector<std::string> same, added, dropped;
  for (const std::string& name : skeleton.names) {
    kept.push_back(saved.skeleton.find(name));
    (kept.back() < 0 ? added : same).push_back(name);
  }
  for (int k = 0; k < saved.skeleton.size(); ++k) {
    if (!std::ranges::contains(kept, k)) dropped.push_back(saved.skeleton.names[k]);
  }

  Source weights{learner.state(), saved.weights.name};
  std::set<std::string> reset;
  for (auto& [name, tensor] : weights.tensors) {
    const auto old = saved.weights.tensors.find(name);
    const Tensor values = old == saved.weights.tensors.end()
                              ? Tensor()
                              : merged(tensor, old->second, keypoint_runs(name, recipe.model), kept,
                                       saved.skeleton.size());
    require_input(values || !is_under(name, "clip"),
                  "{}: has no {} of shape {}; --init keeps the image tower, so leave its keys and "
                  "image_size as they are",
                  weights.name, name, tensor.shape());
    if (!values) reset.insert(name.substr(0, name.find('.')));
    tensor = values ? values : dense(tensor, tensor.dtype(), {});
  }
  // The old places of the names may lie past the end of new, shorter templates.
  if (reset.contains("contexts"))
    weights.tensors["name_positions"] = learner.state()["name_positions"];
  learner.load(weights);

  std::vector<std::string> lines{"starting from " + weights.name};
  const auto add = [&](const char* what, const std::vector<std::string>& names) {
    if (!names.empty()) lines.push_back(fmt::format("  {}: {}", what, join(names)));
  };
  add("kept", same);
  add("reset, as these keypoints are new", added);
  add("dropped", dropped);
  add("reset in whole or part, as the recipe changed them", {reset.begin(), reset.end()});
  if (recipe.model.has_prompts() &&
      (saved.clip_hash != clip_hash ||
       (recipe.clip == "random" && recipe.seed != recipe_of(saved).seed))) {
    lines.emplace_back(
        "  the CLIP, or a random one's seed, differs, so prompts must be learned anew");
  }
  return lines;
}

}  // namespace ppap::pose
