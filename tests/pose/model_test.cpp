// Recipes, starting values, targets and model files.
#include <set>

#include "ppap/pose/losses.h"
#include "ppap/pose/model_file.h"
#include "tests/pose/compare.h"

namespace ppap::test {
namespace {

using namespace pose;

Recipe small_recipe(const std::vector<std::string>& assignments = {}) {
  return Recipe::load(fixture("pose/small.yaml"), assignments);
}

struct Fresh {
  explicit Fresh(Recipe given, const std::vector<std::string>& names = {"a", "b", "c"})
      : recipe(std::move(given)),
        clip(recipe.open_clip()),
        learner(params.root(), clip, recipe, names) {}
  Recipe recipe;
  Clip clip;
  Params params;
  Learner learner;
};

Group group_of(const Recipe& recipe, const std::string& name) {
  Group group{1, recipe.weight_decay};
  recipe.optimizer().group({.name = name}, group);
  return group;
}

TEST_CASE("every built-in recipe is sound, and reads back as it is printed") {
  for (const std::string& name : recipe_names()) {
    Recipe recipe = Recipe::load(name, {"clip=random"});
    recipe.open_clip();
    CHECK(to_yaml(from_yaml<Recipe>(to_yaml(recipe), name)) == to_yaml(recipe));
    if (name.starts_with("paper-") || name.starts_with("clamp-")) {
      CHECK(recipe.model.crop(recipe.towers).heatmap_size == 64);
    }
  }
  CHECK(Recipe::load("paper-rn50").towers.image.channels() == 2048);
  CHECK(to_yaml(Recipe::load("paper-vitb")) == to_yaml(Recipe()));
}

TEST_CASE("the manual lists every key") {
  const std::string page(map_file("docs/files.md").bytes), keys = "\n" + to_yaml(Recipe());
  for (size_t at = 1; at < keys.size(); at = keys.find('\n', at) + 1) {
    const std::string key = keys.substr(at, keys.find(':', at) - at);
    CHECK_MESSAGE((key.starts_with("towers.") || page.contains("`" + key + "`")), key);
  }
}

TEST_CASE("the paper's schedule warms up for 500 steps, and drops after 170 and 200 epochs") {
  Recipe recipe;
  recipe.fix_warmup(9122);
  const int64_t epoch = 143, steps = recipe.length(9122);
  CHECK(steps == 210 * epoch);
  const auto factor = [&](int64_t step) { return recipe.schedule()(step, steps) / 3e-4; };
  CHECK(factor(250) == doctest::Approx(0.001 + 0.999 / 2));
  CHECK(factor(500) == doctest::Approx(1));
  CHECK(factor(170 * epoch - 1) == doctest::Approx(1));
  CHECK(factor(170 * epoch) == doctest::Approx(0.1));
  CHECK(factor(200 * epoch) == doctest::Approx(0.01));
  // A tenth of the epochs has a tenth of the warm-up.
  CHECK(recipe.schedule()(25, steps / 10) / 3e-4 == doctest::Approx(factor(250)));
}

TEST_CASE("rates fall by block, and the published weights skip decay") {
  const Recipe vit = Recipe::load("paper-vitb", {"layer_decay=0.5", "blocks=4"});
  const auto rate = [&](const char* name) { return group_of(vit, name).rate_factor; };
  CHECK(rate("keypoint_head.final_layer.weight") == 1);
  CHECK(rate("clip.visual.proj") == 0.1);
  CHECK(rate("clip.visual.transformer.resblocks.3.ln_1.bias") == 0.1);
  CHECK(rate("clip.visual.transformer.resblocks.0.ln_1.bias") == 0.1 / 8);
  CHECK(rate("clip.visual.conv1.weight") == 0.1 / 16);
  CHECK(group_of(vit, "fusion.bias").weight_decay == 2.5e-5);

  const Recipe resnet = Recipe::load("clamp-rn50");
  CHECK(group_of(resnet, "clip.visual.bn1.bias").weight_decay == 0);
  CHECK(group_of(resnet, "context_decoder.decoder.2.norm3.weight").weight_decay == 0);
  CHECK(group_of(resnet, "context_decoder.out_proj.0.weight").weight_decay == 1e-4);
}

TEST_CASE("keys that do not fit together are refused with a remedy") {
  const auto message = [](const char* name, const char* assignment) {
    return message_of<InputError>(
        [&] { Recipe::load(name, {"clip=random", assignment}).open_clip(); });
  };
  CHECK_CONTAINS(message("paper-vitl", "image_size=256"), "use 252 or 266");
  CHECK_CONTAINS(message("tiny", "samples=3"), "multiple of templates");
  CHECK_CONTAINS(message("tiny", "prompt_heads=5"), "must divide");
  CHECK_CONTAINS(message("tiny", "blocks=2"), "is a ResNet");
  CHECK_CONTAINS(message("tiny", "head_stages=5"), "lower head_stages");
  CHECK_CONTAINS(message("paper-vitb", "frozen_blocks=13"), "only 12 blocks");
  CHECK_CONTAINS(message("tiny", "fusoin=attention"), "did you mean 'fusion'");
  CHECK_CONTAINS(message("tiyn", "seed=1"), "did you mean 'tiny'");
  // The learned tokens count towards the limit.
  CHECK_CONTAINS(message_of<InputError>([] { Fresh(small_recipe(), {std::string(74, 'x')}); }),
                 "xxx' needs 78 tokens");
}

TEST_CASE("a new model starts as the method says") {
  const Fresh tiny(Recipe::load("tiny"), std::vector<std::string>(20, "paw"));
  CHECK(std::round(tiny.params.trainable_count() / 1e4) == 98);
  const TensorMap weights = tiny.learner.state();
  const auto deviation = [&](const char* name) {
    return length_of(weights.at(name)) / std::sqrt(weights.at(name).size());
  };
  CHECK(std::abs(deviation("keypoint_head.deconv_layers.0.weight") / 0.001 - 1) < 0.05);
  CHECK(std::abs(deviation("upconv_head.deconv_layers.0.weight") / 0.001 - 1) < 0.05);
  CHECK(std::abs(deviation("contexts") / 0.02 - 1) < 0.1);
  const std::vector<float> fusion = weights.at("fusion.weight").values();
  for (int i = 0; i < 20 * 40; ++i) REQUIRE(fusion[i] == (i % 20 == i / 40 ? 0.5 : 0));
  const auto places = weights.at("name_positions").values<int32_t>();
  CHECK(std::set(places.begin(), places.end()) == std::set{0, 1, 2, 3, 4, 5, 6, 7, 8});

  const Fresh fixed(small_recipe({"gkp=false"}));
  CHECK(fixed.params["name_positions"].value.values<int32_t>() == std::vector(6, 2));
}

TEST_CASE("targets equal the formula at random centres, on and off the map") {
  for (const Coding coding : {Coding::plain, Coding::dark, Coding::udp}) {
    const CropConfig crop{.heatmap_size = 12, .coding = coding, .sigma = 1.5};
    const Tensor centres = uniform({2, 9, 2}, static_cast<int>(coding)) * 24.0 - 6.0;
    const std::vector<double> at = centres.values<double>();
    const std::vector<double> maps = target_maps(centres, crop, DType::f32).values<double>();
    double worst = 0;
    for (int i = 0; i < maps.size(); ++i) {
      const double* centre = &at[(i / (144 * 9) * 9 + i % 9) * 2];
      const int cell[] = {i / 9 % 12, i / 9 / 12 % 12};
      double wanted = 1;
      for (const int axis : {0, 1}) {
        wanted *= std::exp(-std::pow(cell[axis] - centre[axis], 2) / 4.5);
        if (std::abs(cell[axis] - std::trunc(centre[axis] + 0.5)) > crop.target_radius())
          wanted = 0;
      }
      worst = std::max(worst, std::abs(maps[i] - wanted));
    }
    CHECK(worst < 1e-6);
  }
}

TEST_CASE("sampling at test time is seeded, and flattening changes the heatmaps") {
  SavedModel saved = SavedModel::open(fixture("pose/model-v1.safetensors"));
  const Tensor images = load_safetensors(fixture("pose/expected.safetensors")).tensors["images"];
  const auto maps = [&](uint64_t seed, bool flatten = false) {
    return Model(saved, {}, DType::f32, {.flatten_scores = flatten}, seed)->heatmaps(images);
  };
  CHECK(distance(maps(1), maps(2)) == 0);
  CHECK(distance(maps(1), maps(1, true)) > 0);
  saved.config.sample_at_test = true;
  CHECK(distance(maps(1), maps(1)) == 0);
  CHECK(distance(maps(1), maps(2)) > 0);
}

TEST_CASE("a model file of version 1, and CLAMP's .pth files, predict as they do in PyTorch") {
  TensorMap expected = load_safetensors(fixture("pose/expected.safetensors")).tensors;
  for (const std::string name : {"model-v1.safetensors", "clamp-vit.pth", "clamp-resnet.pth"}) {
    INFO(name);
    const Model model(SavedModel::open(fixture("pose") / name, fixture("pose/merges.txt")), {},
                      DType::f32);
    CHECK(relative_error(model->heatmaps(expected["images"]), expected[name]) < 1e-4);
  }
}

TEST_CASE("a newer, foreign or damaged model file is refused by name") {
  const TempDir folder;
  const auto message = [&](const std::function<void(TensorFile&)>& change) {
    TensorFile file = load_safetensors(fixture("pose/model-v1.safetensors"));
    change(file);
    save_safetensors(folder / "changed", file);
    std::string text = message_of<InputError>(
        [&] { Model(SavedModel::open(folder / "changed"), {}, DType::f32); });
    CHECK_CONTAINS(text, "changed");
    return text;
  };
  CHECK_CONTAINS(message([](auto& file) { file.metadata["version"] = "2"; }), "format version 2");
  CHECK_CONTAINS(message([](auto& file) { file.metadata.clear(); }), "is not a ppap-pose file");
  CHECK_CONTAINS(message([](auto& file) { file.metadata.erase("towers"); }), "lack 'towers'");
  CHECK_CONTAINS(message([](auto& file) { file.metadata["skeleton"] = "{}"; }), "skeleton");
  CHECK_CONTAINS(message([](auto& file) { file.metadata["model"] = "samples: -1"; }), "samples");
  for (const char* name : {"prompt_encodings", "fusion.weight", "clip.visual.bn1.running_var"}) {
    CHECK_CONTAINS(message([&](auto& file) { file.tensors.erase(name); }), name);
    CHECK_CONTAINS(message([&](auto& file) { file.tensors[name] = zeros({7}); }), name);
  }
}

}  // namespace
}  // namespace ppap::test
