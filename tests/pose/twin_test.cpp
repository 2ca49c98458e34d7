// Every method and fusion on both kinds of tower, against the PyTorch twin. bench/oracle.py writes
// the cases.
#include "nn/trainer.h"
#include "ppap/common/json.h"
#include "ppap/pose/model_file.h"
#include "tests/cuda/emulated.h"
#include "tests/pose/compare.h"

namespace ppap::test {
namespace {

using namespace pose;

/// The tensors whose names start with `prefix`, without it.
TensorMap under(const TensorMap& tensors, const std::string& prefix, Device device = {}) {
  TensorMap found;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = to_device(tensor, device);
  }
  return found;
}

/// Our model with the twin's weights, batch and noise.
struct Twin {
  Twin(const fs::path& path, Device device, DType dtype, const std::string& assignment = "seed=0")
      : file(load_safetensors(path)),
        recipe(from_yaml<Recipe>(file.metadata["recipe"], path)),
        batch(under(file.tensors, "batch.", device)),
        params(device, dtype) {
    Settings settings;
    recipe.bind(settings);
    settings.set(assignment);
    recipe.clip = "random";
    recipe.towers = ClipConfig::from_yaml(file.metadata["towers"], path);

    const Json prompts = Json::parse(file.metadata["prompts"], path);
    for (const Json& prompt : prompts.items()) skeleton.names.push_back(prompt.text());
    skeleton = skeleton_from_names(skeleton.names);
    Source weights{load_safetensors(path.parent_path() / file.metadata["clip"]).tensors, path};
    weights.tensors.merge(under(file.tensors, "weight."));
    const Clip clip = recipe.open_clip();
    learner =
        std::make_unique<Learner>(params.root().loading(weights), clip, recipe, skeleton.names);
    params.fixed_noise = under(file.tensors, "noise.", device);
  }

  Tensor heatmaps(bool flip) {
    skeleton.mirror = flip;
    return Predictor(learner->network(), learner->encodings(), skeleton)
        .heatmaps(file.tensors["batch.images"]);
  }

  TensorFile file;
  Recipe recipe;
  Skeleton skeleton;
  TensorMap batch;
  Params params;
  std::unique_ptr<Learner> learner;
};

/// Each gradient is within `tolerance` of its own length, plus a hundredth of that of the whole
/// gradient's, as some are truly zero.
void check_step(Twin& twin, double tolerance) {
  const TensorMap terms = twin.learner->loss(twin.batch);
  for (const auto& entry : under(twin.file.tensors, "loss.")) {
    INFO("term ", entry.first);
    CHECK(relative_error(terms.at(entry.first), entry.second) < tolerance);
  }
  backward(terms.at("loss"));
  const TensorMap found = twin.params.gradients(), wanted = under(twin.file.tensors, "grad.");
  CHECK(found.size() == wanted.size());
  double whole = 0;
  for (const auto& [name, gradient] : wanted) whole = std::hypot(whole, length_of(gradient));
  for (const auto& entry : wanted) {
    INFO("gradient of ", entry.first);
    REQUIRE(found.contains(entry.first));
    CHECK(distance(found.at(entry.first), entry.second) <
          tolerance * (length_of(entry.second) + whole / 100));
  }
}

/// `steps` may be fewer than the twin took.
void check_training(Twin& twin, size_t steps, double tolerance) {
  Optimizer optimizer(twin.params, twin.recipe.optimizer());
  Trainer trainer(twin.params, optimizer,
                  [&](const TensorMap& batch) { return twin.learner->loss(batch); });
  const std::vector<double> losses = twin.file.tensors["losses"].values<double>();
  for (size_t step = 0; step < std::min(steps, losses.size()); ++step) {
    INFO("step ", step);
    const double loss = trainer.step(twin.batch, twin.recipe.learning_rate).at("loss").item();
    CHECK(std::abs(loss / losses[step] - 1) < tolerance);
  }
  if (steps < losses.size()) return;
  CHECK(relative_error(twin.heatmaps(false), twin.file.tensors["trained_heatmaps"]) <
        10 * tolerance);
}

/// $PPAP_TWIN_CASES names a folder of other cases, such as full-size ones.
template <class Check>
void for_each_case(const Check& check) {
  const char* other = std::getenv("PPAP_TWIN_CASES");
  int count = 0;
  for (const auto& entry : fs::directory_iterator(other ? fs::path(other) : fixture("twin"))) {
    const std::string name = entry.path().filename();
    if (!other && !name.starts_with("vit-") && !name.starts_with("resnet-")) continue;
    if (entry.is_directory()) continue;
    INFO(name);
    check(entry.path());
    ++count;
  }
  CHECK(count >= (other ? 1 : 10));
}

void check_against_twin(Device device, DType dtype, size_t steps) {
  for_each_case([&](const fs::path& path) {
    Twin twin(path, device, dtype);
    CHECK(relative_error(twin.heatmaps(false), twin.file.tensors["heatmaps"]) < 1e-4);
    CHECK(relative_error(twin.heatmaps(true), twin.file.tensors["flip_tested"]) < 1e-4);
    check_step(twin, 1e-4);
    Twin fresh(path, device, dtype);
    check_training(fresh, steps, 1e-3);
  });
}

/// bf16 keeps 8 bits, so this finds wrong types and lost terms, not small slips.
void check_bf16(Device device) {
  for_each_case([&](const fs::path& path) {
    Twin twin(path, device, DType::bf16);
    CHECK(relative_error(twin.heatmaps(true), twin.file.tensors["flip_tested"]) < 0.03);
    check_training(twin, 3, 0.03);
  });
}

TEST_CASE("heatmaps, losses, gradients and 20 steps match the twin in f32") {
  check_against_twin(Device::cpu(), DType::f32, 20);
}

TEST_CASE("f64 matches the twin") { check_against_twin(Device::cpu(), DType::f64, 2); }

TEST_CASE("bf16 stays close to the twin") { check_bf16(Device::cpu()); }

TEST_CASE("recomputation leaves the gradients as they are") {
  for (const char* name : {"twin/vit-ensemble.safetensors", "twin/resnet-clamp.safetensors"}) {
    Twin twin(fixture(name), Device::cpu(), DType::f32, "recompute=true");
    check_step(twin, 1e-4);
  }
}

TEST_CASE("each ablation removes its own term from the loss, and no other") {
  const auto terms_with = [](const char* assignment) {
    Twin twin(fixture("twin/vit-ensemble.safetensors"), Device::cpu(), DType::f32, assignment);
    const std::map<std::string, double> weights{{"pred", 1},
                                                {"spatial", twin.recipe.spatial_weight},
                                                {"feature", twin.recipe.gamma},
                                                {"div", twin.recipe.beta},
                                                {"kl", twin.recipe.beta}};
    const TensorMap terms = twin.learner->loss(twin.batch);
    std::vector<std::string> names;
    double wanted = 0;
    for (const auto& [name, weight] : weights) {
      if (!terms.contains(name)) continue;
      names.push_back(name);
      wanted += weight * twin.file.tensors["loss." + name].item();
    }
    CHECK(std::abs(terms.at("loss").item() / wanted - 1) < 1e-4);
    return join(names);
  };
  CHECK(terms_with("diversity_loss=false") == "feature, kl, pred, spatial");
  CHECK(terms_with("kl_loss=false") == "div, feature, pred, spatial");
  CHECK(terms_with("beta=0") == "feature, pred, spatial");
  CHECK(terms_with("gamma=0") == "div, kl, pred, spatial");
  CHECK(terms_with("spatial_weight=0") == "div, feature, kl, pred");
}

TEST_CASE("a saved model predicts as the twin does, without a text tower") {
  for_each_case([](const fs::path& path) {
    Twin twin(path, Device::cpu(), DType::f32);
    const TempDir folder;
    save_model(folder / "model.safetensors", *twin.learner, twin.recipe, twin.skeleton, "");
    const SavedModel saved = SavedModel::open(folder.path);
    CHECK(saved.skeleton == twin.skeleton);
    CHECK(saved.towers == twin.recipe.towers);
    CHECK(to_yaml(saved.config) == to_yaml(twin.recipe.model));
    CHECK(!saved.weights.tensors.contains("clip.text_projection"));
    const Model model(saved, Device::cpu(), DType::f32);
    CHECK(relative_error(model->heatmaps(twin.file.tensors["batch.images"]),
                         twin.file.tensors["flip_tested"]) < 1e-4);
  });
}

#ifdef PPAP_EMULATED_GPU
TEST_CASE("the twin's results on the emulated GPU") {
  check_against_twin(EMULATED_GPU(), DType::f32, 3);
}

TEST_CASE("bf16 stays close to the twin on the emulated GPU") { check_bf16(EMULATED_GPU()); }
#endif

}  // namespace
}  // namespace ppap::test
