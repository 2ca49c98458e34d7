// Training for a search, fine-tuning, and the report.
#include "ppap/pose/fine_tune.h"
#include "ppap/report/report.h"
#include "tests/pose/animals.h"

namespace ppap::test {
namespace {

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST_CASE("loose crops hold the whole animal, and empty ones none of it") {
  const GeneratedAnimal animal = generate_animal(0, 0, Stage{400, 300, 0.1, {150, 150}});
  const PoseSet set{.skeleton = generated_skeleton(),
                    .images = {{.width = 400, .height = 300}},
                    .instances = {{.box = animal.box, .pose = animal.pose}}};
  const CropConfig crop{.size = 32, .heatmap_size = 8};
  const Augmentation augmentation{.shift_chance = 0,
                                  .half_body_chance = 0,
                                  .scale = 0,
                                  .rotation = 0,
                                  .loose_chance = 1,
                                  .empty_chance = 0.5};
  int empties = 0;
  double widest = 0;
  for (int epoch = 0; epoch < 200; ++epoch) {
    const Sample sample = training_sample(set, 0, animal.image, crop, augmentation, 1, epoch);
    const bool is_empty = sample.centres[0] < -100;
    empties += is_empty;
    if (!is_empty) widest = std::max(widest, sample.frame.side / crop.frame(animal.box).side);
    CHECK(std::ranges::min(sample.weights) == 1);
    for (const Keypoint& point : crop.to_crop(sample.frame)(animal.pose)) {
      CHECK(Box{0, 0, 32, 32}.contains(point) != is_empty);
    }
  }
  CHECK(std::abs(empties - 100) < 25);
  CHECK((widest > 2.7 && widest <= 3));
}

TEST_CASE("the published recipes do not train for a search") {
  for (const std::string& name : pose::recipe_names()) {
    if (name == "default" || name == "demo") continue;
    const Augmentation keys = pose::Recipe::load(name).augmentation;
    CHECK(keys.jitter + keys.loose_chance + keys.empty_chance == 0);
  }
}

TEST_CASE("a small animal in a still is found without a box, and an empty still can be blank") {
  const TempDir folder;
  PoseSet set{.skeleton = generated_skeleton(), .categories = {Category{}}};
  for (int i = 0; i < 4; ++i) {
    const auto animal = generate_animal(5, i, Stage{480, 360, 0.06, {110 + 80.0 * i, 230}});
    set.images.push_back({i + 1, fmt::format("{}.png", i), {}, 480, 360});
    set.instances.push_back({.image = i, .pose = animal.pose});
    write_image(folder / set.images[i].name, animal.image);
  }
  write_coco(folder / "labels.json", set);
  const fs::path model = fixture("lab/tracker.safetensors");
  const Json scores = ppap({"eval", model, "--data", folder / "labels.json"}).json();
  CHECK(scores["without_boxes"]["PCK"].number(0) > 0.7);

  write_image(folder / "empty.png", generate_animal(5, 0, Stage{480, 360, 0.06, {-500, 0}}).image);
  const Words predict{"predict", model, folder.path, "--out", folder / "out"};
  CHECK_CONTAINS(ppap(predict).err, "1 pictures may show no animal");
  CHECK(ppap(predict + Words{"--min-score", "0.2"}).json()["instances"].integer(0) == 4);
}

/// The animals with their keypoints in reverse order, the last one dropped, and the first renamed.
fs::path relabelled(const Animals& animals, const std::string& first_name) {
  for (PoseSet& set : read_for_training(animals.data).splits) {
    std::vector<std::string> names(set.skeleton.names.rbegin() + 1, set.skeleton.names.rend());
    names.back() = first_name;
    set.skeleton = skeleton_from_names(names);
    for (Instance& one : set.instances) one.pose = Pose(one.pose.rbegin() + 1, one.pose.rend());
    for (Category& category : set.categories) category = {category.id, category.name + first_name};
    write_coco(animals / "other/annotations" / (set.name + ".json"), set);
  }
  fs::copy(animals.data / "images", animals / "other/images");
  return animals / "other";
}

TEST_CASE("--init keeps what keypoints of the same name have learned") {
  for (const char* variant :
       {"upsampler_width=0", "fusion=attention", "method=clamp", "method=plain"}) {
    INFO(variant);
    const Animals animals;
    ppap(animals.training("old") + Words{"--set", variant, "--seed", "3"}).json();
    const Outcome outcome =
        ppap({"train", "--init", animals / "old", "--data", relabelled(animals, "horn"), "--out",
              animals / "new", "--epochs", "1", "--set", "learning_rate=0"});
    outcome.json();
    CHECK_CONTAINS(outcome.err, "new: horn\n");
    CHECK_CONTAINS(outcome.err, "dropped: nose, right_back_paw\n");
    CHECK(count_of(outcome.err, "reset") == 1);

    // Keypoint k was 12 - k, but for the last, which is new.
    const TensorMap before = pose::SavedModel::open(animals / "old").weights.tensors;
    const TensorMap after = pose::SavedModel::open(animals / "new").weights.tensors;
    const auto row = [](const Tensor& x, int64_t i) { return select(x, 0, i).values(); };
    for (const auto& entry : after) {
      INFO(entry.first);
      const auto& [name, tensor] = entry;
      const Tensor& old = before.at(name);
      if (name.contains("running_")) continue;
      if (old.shape() == tensor.shape()) {
        CHECK(old.values() == tensor.values());
      } else if (name == "fusion.weight") {
        CHECK(row(tensor, 2)[13 + 5] == row(old, 10)[14 + 7]);
      } else if (name == "prompt_encodings") {
        CHECK(row(tensor, 2)[3] == doctest::Approx(row(old, 10)[3]).epsilon(0.02));
      } else if (!name.starts_with("upconv_head")) {
        for (int k = 0; k < 12; ++k) {
          CHECK(row(tensor, tensor.size(0) - 13 + k) == row(old, old.size(0) - 14 + 12 - k));
        }
      }
    }
  }
}

TEST_CASE("--init refuses another image tower before it makes a run") {
  const Animals animals;
  CHECK_CONTAINS(refusal({"train", "--init", fixture("pose/model-v1.safetensors"), "--data",
                          animals.data, "--out", animals / "run", "--set", "towers.image.width=8"}),
                 "keeps the image tower");
  CHECK(!fs::exists(animals / "run"));
}

TEST_CASE("the report stands alone, and names stay text in it and in CSVs") {
  const Animals animals;
  const fs::path data = relabelled(animals, "=SUM(A1)<script>"), run = animals / "<b>run";
  ppap({"train", "--recipe", fixture("pose/small.yaml"), "--data", data, "--out", run}).json();
  const fs::path compared = animals / "both.html";
  ppap({"eval", run, "--data", data, "--report", compared, "--compare", run}).json();
  for (const int models : {1, 2}) {
    const std::string page = text_of(models == 1 ? run / "report.html" : compared);
    CHECK(count_of(page, "<script") + count_of(page, "<b>") + count_of(page, "href") == 0);
    CHECK(count_of(page, "<td>=SUM(A1)&#60;script&#62;</td>") == 1);
    CHECK(count_of(page, "<svg") == 2);
    CHECK(count_of(page, "<h2>") == 8);
    // Three worst and three typical cases for each model, and a map for each keypoint.
    CHECK(count_of(page, "src=\"data:image/jpeg;base64,/9j/") == 6 * models + 13);
    CHECK(count_of(page, "src=") == 6 * models + 13);
  }
  ppap({"predict", run, data / "images", "--out", animals.path, "--format", "dlc", "--boxes",
        "whole"})
      .json();
  CHECK_CONTAINS(text_of(animals / "predictions_dlc.csv"), ",'=SUM(A1)<script>\ncoords");
  CHECK_CONTAINS(refusal({"eval", run, "--data", data, "--report", run / "log.csv"}), ".html");
}

TEST_CASE("the suggested cut-off keeps 95% of the right keypoints") {
  std::vector<report::Guess> guesses(38, {0.705, 1, true});
  guesses.insert(guesses.end(), {{0.1, 1, true}, {0.405, 1, true}, {0.3, 9, false}});
  CHECK(report::suggest_cutoff(guesses) == 0.7);
  guesses.push_back({0.2, 1, true});
  CHECK(report::suggest_cutoff(guesses) == 0.4);
  CHECK(report::suggest_cutoff({{0.5, 9, false}}) == 0);
}

}  // namespace
}  // namespace ppap::test
