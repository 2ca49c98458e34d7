// Metrics, prediction files, and the commands that only need data/.
#include <cmath>

#include "data/animals.h"
#include "data/json.h"
#include "data/metrics.h"
#include "tests/cli/program.h"

namespace ppap::test {
namespace {

PoseSet labels_only(const fs::path& path) {
  PoseData data = read_for_scoring(path, "", {.pictures = ReadOptions::Pictures::ignore});
  data.findings.reject_problems();
  return data.splits[0];
}

void check_against_pycocotools(const fs::path& truth, const fs::path& results, const char* key) {
  const json::Document expected = json::read(fixture("data/scores.json"));
  const Json scores = run_ppap({"score", "--gt", truth, "--pred", results, "--json"}).json();
  int i = 0;
  for (const char* name : {"AP", "AP50", "AP75", "APM", "APL", "AR"}) {
    CAPTURE(name);
    CHECK(std::abs(scores[name].number(9) - expected[key].items()[i++].number().value_or(0)) <
          1e-9);
  }
}

TEST_CASE("score equals pycocotools on noisy, missing and repeated results of several species") {
  check_against_pycocotools(fixture("data/truth.json"), fixture("data/results.json"), "made_up");
}

TEST_CASE("score equals pycocotools on COCO's people, with their sigmas") {
  const fs::path folder = real_data("coco-eval/xtcocoapi");
  SKIP_WITHOUT(folder);
  check_against_pycocotools(folder / "example_coco_val.json", folder / "example_coco_preds.json",
                            "coco");
}

TEST_CASE("Animal Kingdom's two forms agree, and its truth scores 1 although ids start at 0") {
  const fs::path folder = real_data("animal-kingdom");
  SKIP_WITHOUT(folder);
  const PoseSet coco = labels_only(folder),
                original = labels_only(folder / "annotation/ak_P3_fish/test.json");
  CHECK(coco.name == "ak_P3_fish/test");
  CHECK(coco.skeleton == original.skeleton);
  CHECK(coco.skeleton.sigmas == std::vector(23, 0.025));
  REQUIRE(original.instances.size() == 918);
  std::vector<Prediction> predictions;
  for (const int i : coco.usable()) {
    const Instance &a = coco.instances[i], &b = original.instances[i];
    double gap = 0;  // the files differ in the last digit
    for (int k = 0; k < 23; ++k)
      gap += std::abs(a.pose[k].x - b.pose[k].x) + std::abs(a.pose[k].y - b.pose[k].y);
    CHECK(gap < 1e-9);
    CHECK(std::abs(a.box.x - b.box.x) + std::abs(a.area - b.area) < 1e-6);
    predictions.push_back({b.image, b.category, b.pose, 1});
  }
  CHECK(score_predictions(coco, predictions).ap == 1);
  CHECK(score_predictions(coco, predictions).pck == 1);
}

// Two animals in one picture, and one in another. Boxes are 100 wide, so PCK's radius is 5.
PoseSet three_animals() {
  const auto animal = [](int image, int category, double x, double tail_flag) {
    return Instance{
        image, category, {x, 0, 100, 50}, 5000, {{{x + 10, 10}, 2}, {{x + 90, 40}, tail_flag}}};
  };
  return {.skeleton = skeleton_from_names({"nose", "=SUM(A1)"}),
          .categories = {{4, "cat"}, {8, "dog"}},
          .images = {{7, "-a, \"b\".png"}, {9, "c.png"}, {11, "none.png"}},
          .instances = {animal(0, 0, 0, 2), animal(0, 0, 200, 0), animal(1, 1, 0, 0)}};
}

std::vector<Prediction> perfect(const PoseSet& set) {
  std::vector<Prediction> predictions;
  for (const int i : set.usable())
    predictions.push_back(prediction_for(set, i, set.instances[i].pose));
  return predictions;
}

TEST_CASE("PCK is given by keypoint, pooled and by species, with pixel errors") {
  const PoseSet set = three_animals();
  std::vector<Prediction> predictions = perfect(set);
  predictions[0].pose[0].x += 5;  // on the radius: wrong
  predictions[1].pose[0].y += 4;
  for (const bool linked : {true, false}) {
    if (!linked) {
      std::swap(predictions[0], predictions[1]);
      for (Prediction& prediction : predictions) prediction.instance = -1;
    }
    const Scores scores = score_predictions(set, predictions);
    CHECK(scores.pck == doctest::Approx((2.0 / 3 + 1) / 2));
    CHECK(scores.pck_pooled == 0.75);
    CHECK(scores.keypoints[0].pixel_error == 3);
    CHECK(scores.species[0].pck == 0.75);
    CHECK(scores.instances == 3);
  }
  predictions.back().category = 0;  // the dog, called a cat
  CHECK(score_predictions(set, predictions).species[1].ap == 0);
  CHECK(score_predictions(set, predictions).pck_pooled == 0.5);
  CHECK(score_predictions(set, {}).ap == 0);
  predictions = perfect(set);
  predictions[2].pose[0].x = NAN;
  CHECK(score_predictions(set, predictions).ap == 0.5);
}

TEST_CASE("rescoring, and suppression across species") {
  PoseSet set = three_animals();
  set.instances[2].image = 0;
  const auto guess = [&](int instance, double shift, double first, double second) {
    return prediction_for(set, instance, {{{10 + shift, 10}, first}, {{90 + shift, 40}, second}});
  };
  CHECK(guess(0, 0, 0.2, 0.1).score == 0);
  // OKS is exp(-d^2 / (2 * 125^2 * 0.1^2)), which is 0.9 at d = 5.74.
  std::vector predictions{guess(0, 0, 0.4, 0.6), guess(2, 5.7, 0.9, 0.1), guess(1, 11.5, 0.3, 0.3)};
  suppress_duplicates(predictions, set.skeleton, 1.25);
  CHECK((predictions[0].score == 0.5 && predictions[1].score == 0.9));
  CHECK((predictions[0].suppressed && !predictions[1].suppressed && !predictions[2].suppressed));
}

TEST_CASE("results keep the label file's order, whatever the model's") {
  const TempDir dir;
  write_coco(dir / "labels.json", three_animals());
  PoseSet set = labels_only(dir / "labels.json");
  Findings findings;
  adopt_skeleton(set, skeleton_from_names({"tail", "=SUM(A1)", "Nose"}), findings);
  CHECK(set.instances[0].pose == Pose{{}, {{90, 40}, 2}, {{10, 10}, 2}});
  write_coco_results(dir / "results.json", set, perfect(set));
  const Outcome outcome =
      run_ppap({"score", "--gt", dir / "labels.json", "--pred", dir / "results.json"});
  CHECK_CONTAINS(outcome.out, "AP 1.000");
  CHECK_CONTAINS(outcome.out, "no OKS sigmas, so each is 0.05");
  CHECK_CONTAINS(outcome.out, kPckDefinition);

  const auto message = [&](const char* results) {
    write_file(dir / "bad.json", results);
    return message_of<InputError>([&] { read_coco_results(dir / "bad.json", set); });
  };
  CHECK_CONTAINS(message(R"([{"image_id": 1}])"), "result 1: its image_id (1) is not in");
  CHECK_CONTAINS(message(R"([{"image_id": 7, "category_id": 4, "score": 1, "keypoints": [1]}])"),
                 "2 keypoints need 6");
  CHECK_CONTAINS(message("[1,\n2 3]"), "line 2");
  CHECK_CONTAINS(message(std::string(65, '[').c_str()), "64 levels");
}

TEST_CASE("CSV files keep names as text") {
  const TempDir dir;
  const PoseSet set = three_animals();
  std::vector<Prediction> predictions = perfect(set);
  write_dlc_csv(dir / "several.csv", set, predictions);
  CHECK_CONTAINS(std::string(map_file(dir / "several.csv").bytes), "\nindividuals,animal1,");
  predictions[1].suppressed = predictions[2].suppressed = true;
  write_tidy_csv(dir / "tidy.csv", set, predictions);
  CHECK(map_file(dir / "tidy.csv").bytes == R"csv(image,animal,keypoint,x,y,confidence
"'-a, ""b"".png",1,nose,10.000,10.000,2.0000
"'-a, ""b"".png",1,'=SUM(A1),90.000,40.000,2.0000
)csv");
  write_dlc_csv(dir / "dlc.csv", set, predictions);
  CHECK(map_file(dir / "dlc.csv").bytes == R"csv(scorer,ppap,ppap,ppap,ppap,ppap,ppap
bodyparts,nose,nose,nose,'=SUM(A1),'=SUM(A1),'=SUM(A1)
coords,x,y,likelihood,x,y,likelihood
"'-a, ""b"".png",10.000,10.000,2.0000,90.000,40.000,2.0000
c.png,,,,,,
none.png,,,,,,
)csv");
}

TEST_CASE("boxes come from annotations or from detections") {
  const TempDir dir;
  write_generated_animals(dir.path, 2, 2);
  write_file(dir / "images/broken.png", "?");
  const std::vector<fs::path> pictures = list_images({dir / "images"});
  Findings findings;
  CHECK(whole_pictures(pictures, generated_skeleton(), findings).instances.size() == 4);
  CHECK_CONTAINS(text::join(findings.problems), "broken.png");

  const PoseSet set =
      boxed_pictures(pictures, dir / "annotations/val.json", generated_skeleton(), findings);
  REQUIRE(set.instances.size() == 2);
  CHECK(set.instances[1].box == generate_animal(0, 3).box);
  CHECK(set.images[set.instances[1].image].path == dir / "images/00004.jpg");
  CHECK_CONTAINS(text::join(findings.warnings), "00001.jpg and 1 more: has no box");
  write_file(dir / "found.json", R"([{"image_id": 2, "bbox": [1, 2, 30, 40], "score": 0.9}])");
  CHECK(boxed_pictures(pictures, dir / "found.json", generated_skeleton(), findings)
            .instances[0]
            .image == 1);
}

TEST_CASE(
    "data check summarises, previews, and exits 2 after a problem; convert keeps the labels") {
  const TempDir dir;
  write_generated_animals(dir / "set", 5, 2);
  const Json summary =
      run_ppap({"data", "check", dir / "set", "--preview", dir / "look", "--json"}).json();
  CHECK(summary["images"].integer(0) == 7);
  CHECK(summary["labelled_points"].integer(0) == 7 * 14);
  CHECK(summary["flip_pairs"].items()[0].dump() == "[6, 8]");
  CHECK(summary["warnings"].items().empty());
  CHECK(probe_image(dir / "look/val.png").width > 512);

  CHECK(run_ppap({"data", "convert", dir / "set", "--out", dir / "copy"}).status == 0);
  const PoseData copy = read_for_training(dir / "copy");
  CHECK(copy.findings.problems.empty());
  CHECK(copy.splits[0].skeleton == generated_skeleton());
  CHECK(copy.splits[1].instances[0].pose == generate_animal(0, 5).pose);
  CHECK_CONTAINS(run_ppap({"data", "convert", dir / "set", "--out", dir / "copy"}).err,
                 "already exists");

  fs::remove(dir / "set/images/00002.jpg");
  const Outcome outcome = run_ppap({"data", "check", dir / "set", "--preview", dir / "look"});
  CHECK(outcome.status == 2);
  CHECK_CONTAINS(outcome.out, "problems: 1");
  CHECK_CONTAINS(outcome.err, "00002.jpg");
}

}  // namespace
}  // namespace ppap::test
