// The default recipe fits itself to the data, the device and the time.
#include "ppap/pose/sizing.h"

#include <utility>

#include "tests/pose/animals.h"

namespace ppap::test {
namespace {

using pose::Recipe;

Recipe fitted(const pose::Means& means, const std::vector<std::string>& assignments = {}) {
  Recipe recipe = Recipe::load("default", assignments);
  recipe.clip = "random";
  recipe.open_clip([&](Recipe& opened) { fit_to_means(opened, means); });
  return recipe;
}

TEST_CASE("more time, a quicker device or fewer animals never give a smaller model") {
  int last = 0;
  for (int minutes = 1; minutes < 2000; minutes *= 2) {
    const double seconds = 60.0 * minutes;
    const int size = fitted({600, seconds, 7e11}).model.image_size;
    CHECK(size >= std::exchange(last, size));
    CHECK(fitted({600, seconds, 28e11}).model.image_size >= size);
    CHECK(fitted({60, seconds, 7e11}).model.image_size >= size);
  }
  CHECK(last == 256);
  CHECK(fitted({600, 1, 7e11}).model.image_size == 128);
}

TEST_CASE("without a time limit, the choice does not depend on the measured speed") {
  for (const bool has_gpu : {false, true}) {
    CHECK(to_yaml(fitted({600, 0, 1e10, has_gpu})) == to_yaml(fitted({600, 0, 1e15, has_gpu})));
  }
  CHECK(fitted({60, 0, 7e11}).epochs > fitted({6000, 0, 7e11}).epochs);
  CHECK(fitted({600, 0, 7e11, true}).model.image_size > fitted({600, 0, 7e11}).model.image_size);
}

TEST_CASE("what the user sets is kept, and the rest fits it and the tower") {
  for (const double seconds : {0.0, 1.0, 1e6}) {
    const pose::Means means{600, seconds, 7e11};
    const Recipe own = fitted(means, {"image_size=48", " batch = 3", "epochs=2", "blocks=1"});
    CHECK(std::tuple(own.model.image_size, own.batch, own.epochs, own.model.blocks) ==
          std::tuple(48, 3, 2, 1));
    CHECK(fitted(means, {"frozen_blocks=11"}).model.blocks >= 11);
    CHECK(fitted(means, {"towers.image.patch=14"}).model.image_size % 14 == 0);
    CHECK(fitted(means, {"towers.image.depth=1"}).model.blocks == 1);
  }
  CHECK(Recipe::load("paper-vitb").open_keys.empty());
}

TEST_CASE("train says what it chose, and saves that in the recipe") {
  const Animals animals;
  Words words{"train", "--data", animals.data, "--out", animals / "run", "--clip", "random"};
  for (const char* key :
       {"image.width=16", "image.heads=1", "image.patch=8", "image.size=32", "image.depth=3",
        "text.width=16", "text.heads=1", "text.depth=1", "embedding=16"}) {
    words = words + Words{"--set", std::string("towers.") + key};
  }
  const auto result = ppap(words + Words{"--epochs", "1", "--batch", "2"});
  CHECK(result.json()["steps"].integer(0) > 0);
  CHECK_CONTAINS(result.err, "chose 96 px, 1 of 3 blocks (0 frozen) and batch 2");
  const auto saved = read_yaml<Recipe>(animals / "run/recipe.yaml");
  CHECK(std::tuple(saved.model.image_size, saved.model.blocks, saved.epochs) ==
        std::tuple(96, 1, 1));
}

}  // namespace
}  // namespace ppap::test
