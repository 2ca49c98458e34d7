// eval and predict, through the program.
#include "ppap/pose/model_file.h"
#include "tests/pose/animals.h"

namespace ppap::test {
namespace {

/// With a model trained on them.
struct Trained : Animals {
  Trained() { ppap(training("run") + Words{"--epochs", "10"}).json(); }
  fs::path run = path / "run", labels = data / "annotations/val.json", out = path / "out";
};

TEST_CASE("eval's saved predictions score the same, whatever the batch") {
  const Trained trained;
  const Words eval{"eval", trained.run, "--data", trained.data, "--precision", "f32"};
  const fs::path saved = trained / "saved.json";
  const Json scores = ppap(eval + Words{"--save-predictions", saved}).json();
  const auto error_of = [](const Json& result) { return result["pixel_error"].number(-1); };
  REQUIRE(error_of(scores) > 0);
  const auto same = doctest::Approx(error_of(scores)).epsilon(1e-3);
  CHECK(error_of(ppap({"score", "--gt", trained.labels, "--pred", saved}).json()) == same);
  CHECK(error_of(ppap(eval + Words{"--batch", "2"}).json()) == same);
  CHECK(ppap(eval + Words{"--split", "train"}).json()["instances"].integer(0) == 6);
  for (const char* flag : {"--no-flip", "--sample", "--flatten-scores"}) {
    CHECK(error_of(ppap(eval + Words{flag}).json()) != error_of(scores));
  }

  // From the same boxes, predict finds the same poses.
  ppap({"predict", trained.run, trained.data / "images", "--boxes", trained.labels, "--out",
        trained.out, "--precision", "f32"})
      .json();
  const fs::path predicted = trained.out / "predictions.json";
  CHECK(error_of(ppap({"score", "--gt", trained.labels, "--pred", predicted}).json()) == same);
}

TEST_CASE("int8 changes confidences only a little, and is for inference alone") {
  const Trained trained;
  const auto first_pose = [&](const Words& precision) {
    ppap(Words{"predict", trained.run, trained.data / "images", "--boxes", trained.labels, "--out",
               trained.out} +
         precision)
        .json();
    return Json::read(trained.out / "predictions.json").items().at(0)["keypoints"];
  };
  const Words int8{"--precision", "int8"};
  const Json usual = first_pose({}), rounded = first_pose(int8);
  CHECK(usual.dump() != rounded.dump());
  for (size_t i = 2; i < usual.items().size(); i += 3) {
    CHECK(std::abs(usual.items()[i].number(0) - rounded.items().at(i).number(1)) < 0.01);
  }
  CHECK_CONTAINS(refusal(trained.training("other") + int8), "is for inference");
  CHECK_CONTAINS(refusal(Words{"bench", "step", "--recipe", "tiny"} + int8), "--mode infer");
}

TEST_CASE("eval refuses what it cannot score") {
  const Trained trained;
  CHECK_CONTAINS(refusal({"eval", trained.data, "--data", trained.data}), "no model.safetensors");
  CHECK_CONTAINS(refusal({"eval", trained.labels, "--data", trained.data}), "val.json");
  CHECK_CONTAINS(refusal({"eval", trained.run, "--data", trained.labels, "--save-predictions",
                          trained.labels}),
                 "would overwrite");
  const PoseData data = read_for_scoring(trained.data);
  const fs::path picture = data.splits[0].images[1].path;
  write_file(picture, text_of(picture).substr(0, 900));
  CHECK_CONTAINS(refusal({"eval", trained.run, "--data", trained.data}),
                 picture.filename().string());
}

TEST_CASE("predict goes on past bad files, and keeps pictures of one name apart") {
  const TempDir folder;
  const fs::path model = fixture("pose/model-v1.safetensors"), in = folder / "in";
  write_image(in / "a/x.png", generate_animal(0, 0).image);
  write_image(in / "b/x.png", generate_animal(0, 1).image);
  write_image(in / "b/x.jpg", generate_animal(0, 2).image);
  write_file(in / "a/cut.png", text_of(in / "a/x.png").substr(0, 900));
  write_file(in / "a/text.jpg", "not a picture");

  // The second time, the drawings lie inside the input folder.
  const fs::path out = in / "out";
  for (int round = 0; round < 2; ++round) {
    const Outcome outcome = ppap({"predict", model, in, "--out", out, "--draw", "--batch", "1"});
    CHECK(outcome.status == 2);
    CHECK_CONTAINS(outcome.err, "cut.png");
    CHECK_CONTAINS(outcome.err, "text.jpg");
    CHECK(Json::parse(outcome.out, "")["instances"].integer(0) == 3);
    CHECK(images_under(out).size() == 3);
  }
  const Json results = Json::read(out / "predictions.json");
  REQUIRE(results.items().size() == 3);
  CHECK(results.items()[0]["file_name"].text() != results.items()[2]["file_name"].text());
  CHECK(read_image(out / "drawn/a/x.png") != read_image(out / "drawn/b/x.png"));

  const int keypoints = pose::SavedModel::open(model).skeleton.size();
  for (const char* format : {"csv", "dlc"}) {
    ppap({"predict", model, in / "b", "--out", out, "--format", format}).json();
  }
  CHECK(std::ranges::count(text_of(out / "predictions.csv"), '\n') == 1 + 2 * keypoints);
  CHECK(std::ranges::count(text_of(out / "predictions_dlc.csv"), '\n') == 3 + 2);

  // With nothing to predict, earlier results stay.
  CHECK_CONTAINS(refusal({"predict", model, in / "a/text.jpg", "--out", out}), "text.jpg");
  CHECK(Json::read(out / "predictions.json").items().size() == 3);
  CHECK_CONTAINS(refusal({"predict", model, in / "none.png", "--out", out}), "none.png");
  CHECK_CONTAINS(refusal({"predict", model, in / "b", "--out", in / "a/x.png"}), "another --out");
}

TEST_CASE("a CLAMP checkpoint scores AP-10K's sample") {
  const fs::path labels = real_data("mmpose-samples/ap10k/test_ap10k.json");
  SKIP_WITHOUT(labels);
  const Json scores = ppap({"eval", fixture("pose/clamp-vit.pth"), "--data", labels, "--vocabulary",
                            fixture("pose/merges.txt")})
                          .json();
  CHECK(scores["instances"].integer(0) == 2);
  CHECK(scores["keypoints"].items().at(4)["name"].text() == "root_of_tail");
}

}  // namespace
}  // namespace ppap::test
