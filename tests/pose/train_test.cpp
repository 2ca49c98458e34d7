// train, demo, bench step and reproduce, through the program.
#include "ppap/pose/training.h"
#include "tests/pose/animals.h"

namespace ppap::test {
namespace {

TEST_CASE("train learns, and leaves a whole run that eval agrees with") {
  const Animals animals;
  const Json result =
      ppap(animals.training("run") + Words{"--epochs", "30", "--set", "padding=1.6"}).json();
  const fs::path run = animals / "run";
  CHECK(result["steps"].integer(-1) == 60);
  CHECK(result["resumed_step"].integer(-1) == 0);
  CHECK(result["instances"].integer(-1) == 3);
  const std::vector<double> loss = logged(run, "pred");
  CHECK(loss.size() == 30);
  CHECK(loss.back() < 0.9 * loss.front());
  CHECK(logged(run, "mu_norm").back() > 0);
  CHECK(logged(run, "sigma_norm").front() == doctest::Approx(std::sqrt(8)).epsilon(0.05));

  // The padding, like all preprocessing, comes with the model.
  const Json scores = ppap({"eval", run, "--data", animals.data}).json();
  CHECK(scores["keypoints"].dump() == result["keypoints"].dump());

  // The printed recipe repeats the run, on any number of threads.
  run_ppap({"train", "--recipe", run / "recipe.yaml", "--data", animals.data, "--out",
            animals / "again", "--threads", "2", "--device", "cpu", "--json"})
      .json();
  CHECK((text_of(animals / "again/model.safetensors") == text_of(run / "model.safetensors")));
}

TEST_CASE("one sample, a batch less one and a batch plus one all train") {
  for (const int samples : {1, 3, 5}) {
    const Animals animals(samples, 1);
    for (const std::string tail : {"keep", "drop", "fill"}) {
      const Json result =
          ppap(animals.training(tail) + Words{"--set", "last_batch=" + tail}).json();
      CHECK(result["steps"].integer(0) == (samples == 5 && tail != "drop" ? 6 : 3));
      CHECK(logged(animals / tail, "skipped") == std::vector<double>(3));
      CHECK(logged(animals / tail, "gradient_norm").back() > 0);
    }
  }
}

TEST_CASE("a validation split that had to be made is saved with the run") {
  const Animals animals(10, 1);
  fs::remove(animals.data / "annotations/val.json");
  const Json result = ppap(animals.training("run")).json();
  const Json scores =
      ppap({"eval", animals / "run", "--data", animals / "run/held-out.json"}).json();
  CHECK(scores["instances"].integer(0) == 2);
  CHECK(scores["PCK"].number(-1) == result["PCK"].number(-2));
}

TEST_CASE("a time budget becomes a step count, which is saved") {
  const Animals animals;
  const Json result = ppap(animals.training("run") + Words{"--time", "0.5s"}).json();
  CHECK(result["steps"].integer(0) >= 1);
  CHECK(read_yaml<pose::Recipe>(animals / "run/recipe.yaml").steps == result["steps"].integer(0));
  CHECK(logged(animals / "run", "step").back() == result["steps"].integer(0));
}

TEST_CASE("periodic validation leaves training as it was") {
  const Animals animals;
  ppap(animals.training("run") + Words{"--epochs", "12", "--set", "validate_every=2"}).json();
  ppap(animals.training("never") + Words{"--epochs", "12"}).json();
  CHECK(logged(animals / "run", "AP").size() == 6);
  CHECK(logged(animals / "run", "loss") == logged(animals / "never", "loss"));
}

TEST_CASE("bad input is refused before there is a run folder") {
  const Animals animals;
  const Words train = animals.training("run");
  CHECK_CONTAINS(refusal({"train", "--data", animals.data}), "--out");
  CHECK_CONTAINS(refusal(train + Words{"--set", "epoch=3"}), "did you mean 'epochs'");
  CHECK_CONTAINS(refusal(train + Words{"--set", "image_size=30"}), "use 24 or 32");
  CHECK_CONTAINS(refusal(train + Words{"--set", "context_length=75"}), "the limit is 77");
  CHECK_CONTAINS(refusal(train + Words{"--clip", animals / "none.pt"}), "none.pt");
  CHECK_CONTAINS(refusal(train + Words{"--batch", "0"}), "--batch");
  CHECK_CONTAINS(refusal(train + Words{"--epochs", "2", "--time", "1m"}), "--time");
  CHECK_CONTAINS(refusal(train + Words{"--val-split", "other"}), "other");
  CHECK_CONTAINS(refusal({"train", "--resume", animals.data}), "is not a run folder");
  CHECK_CONTAINS(refusal({"train", "--resume", animals.data, "--seed", "2"}), "--seed");
  const fs::path picture = images_under(animals.data)[0];
  write_file(picture, text_of(picture).substr(0, 900));
  CHECK_CONTAINS(refusal(train), picture.filename().string());
  CHECK(!fs::exists(animals / "run"));
}

TEST_CASE("a run overwrites nothing, and its folder is its own") {
  const Animals animals;
  ppap(animals.training("run")).json();
  const std::string model = text_of(animals / "run/model.safetensors");
  CHECK_CONTAINS(refusal(animals.training("run") + Words{"--seed", "1"}), "--resume");
  CHECK_CONTAINS(refusal({"demo", "--out", animals / "run"}), "another --out");
  CHECK((text_of(animals / "run/model.safetensors") == model));

  write_file(animals / "mine/recipe.yaml", "epochs: 5\n");
  CHECK_CONTAINS(refusal(animals.training("mine")), "recipe.yaml: would be overwritten");
  const RunFolder held = RunFolder::open(pose::pose_run, animals / "run");
  CHECK_CONTAINS(refusal({"train", "--resume", animals / "run"}), "another ppap is training");
}

TEST_CASE("bench step reports both modes, with micro-batches and recomputation") {
  for (const char* mode : {"train", "infer"}) {
    const Json result =
        ppap({"bench", "step", "--recipe", fixture("pose/small.yaml"), "--mode", mode, "--batch",
              "5", "--set", "micro_batch=2", "--set", "recompute=true", "--precision", "f32"})
            .json();
    CHECK(result["images_per_second"].number(0) > 0);
    CHECK(result["flops_per_second"].number(0) > 0);
    CHECK(result["peak_memory_mib"].number(0) > 1);
    CHECK(result["device"].text() + " " + result["precision"].text() == "cpu f32");
  }
}

TEST_CASE("bench loader and bench peaks report their rates") {
  const Animals animals;
  const Json loader =
      ppap({"bench", "loader", "--data", animals / "data", "--seconds", "0"}).json();
  CHECK(loader["crops_per_second"].number(0) > 0);
  const Json peaks = run_ppap({"bench", "peaks", "--device", "cpu", "--json"}).json();
  CHECK(peaks["flops_per_second"].number(0) > 0);
  CHECK(peaks["bytes_per_second"].number(0) > 0);
}

TEST_CASE("slow: all six full-size recipes take a training step") {
  if (!std::getenv("PPAP_SLOW_TESTS")) SKIP("needs 7 GiB; set PPAP_SLOW_TESTS=1");
  for (const std::string method : {"paper-", "clamp-"}) {
    for (const char* tower : {"rn50", "vitb", "vitl"}) {
      // It fails if the loss or a gradient is not finite.
      const Outcome outcome = ppap({"bench", "step", "--recipe", method + tower, "--batch", "2",
                                    "--steps", "1", "--warmup", "0"});
      CHECK_MESSAGE(outcome.status == 0, outcome.err);
    }
  }
}

TEST_CASE("slow: the demo reaches PCK 0.9 and leaves a picture") {
  if (!std::getenv("PPAP_SLOW_TESTS")) SKIP("takes minutes; set PPAP_SLOW_TESTS=1");
  const TempDir folder;
  CHECK(run_ppap({"demo", "--out", folder.path, "--json"}).json()["PCK"].number(0) >= 0.9);
  CHECK(read_image(folder / "demo.png").width > 512);
}

TEST_CASE("reproduce runs rows over seeds, and then only what is missing") {
  const Animals animals;
  const fs::path out = animals / "it's out";
  const auto table = [&](const char* name, const char* seeds) {
    return Words{"reproduce", name,      "--data", animals.data, "--out",
                 out,         "--seeds", seeds,    "--recipe",   fixture("pose/small.yaml")};
  };
  const auto left = [&](const char* name, const char* seeds) {
    return ppap(table(name, seeds) + Words{"--dry-run"}).json()["commands"].items();
  };
  CHECK(left("table5", "1,2").size() == 26);
  CHECK(left("table3", "1").size() == 24);
  CHECK_CONTAINS(left("table6", "1")[0].text(), "it'\\''s out/");
  CHECK(!fs::exists(out));
  // A refused command does not block the corrected one.
  refusal(table("table6", "1") + Words{"--set", "nonsense=1"});

  const Json result = ppap(table("table6", "1,2")).json();
  const Json& ensemble = result["rows"].items().at(1);
  const double first = Json::read(out / "ppap-vitb-seed1.json")["AP50"].number(-1);
  const double second = Json::read(out / "ppap-vitb-seed2.json")["AP50"].number(-1);
  CHECK(ensemble["AP50"]["mean"].number(-1) == doctest::Approx((first + second) / 2));
  CHECK(ensemble["AP"]["published"].number(0) == doctest::Approx(0.754));
  CHECK_CONTAINS(text_of(out / "ppap-vitb-fusion=attention-seed2/recipe.yaml"),
                 "fusion: attention");
  CHECK(left("table6", "1,2").empty());
  CHECK(left("table4", "1").size() == 5);  // one of its rows is table 6's too

  // Results that are there are used as they are, and a run without its result is resumed.
  write_file(out / "ppap-vitb-seed1.json", R"({"AP": 0.5, "AP50": -1})");
  write_file(out / "ppap-vitb-seed2.json", R"({"AP": 0.7, "AP50": -1})");
  fs::remove(out / "ppap-vitb-fusion=attention-seed2.json");
  CHECK_CONTAINS(ppap(table("table6", "1,2")).err, "ppap train --resume");
  CHECK_CONTAINS(text_of(out / "table6.md"), "| Ensemble | 60.0 ± 14.1 | 75.4 |  | 95.8 |");
  CHECK_CONTAINS(text_of(out / "table6.csv"), "\"Ensemble\",AP,2,60.00,14.14,75.40\n");
  CHECK_CONTAINS(refusal(table("table6", "1") + Words{"--epochs", "1"}), "another command");
  CHECK(ppap(table("table4", "1")).json()["rows"].items().size() == 6);
}

TEST_CASE("table 4's last row has GKP, whatever the recipe says") {
  const Animals animals(4, 2);
  write_file(animals / "mine.yaml", "gkp: false\n");
  for (const fs::path& recipe : Words{"default", animals / "mine.yaml"}) {
    const Json plan = ppap({"reproduce", "table4", "--data", animals.data, "--out", animals / "out",
                            "--recipe", recipe, "--row", "GKP", "--dry-run"})
                          .json();
    CHECK_CONTAINS(plan["commands"].items().at(0).text(), "--set gkp=true");
  }
}

TEST_CASE("reproduce trains on one Animal Kingdom class and tests on another") {
  const Animals animals(4, 2);
  const fs::path labels = animals.data / "annotations";
  for (const char* protocol : {"ak_P3_fish", "ak_P3_bird"}) fs::create_directory(labels / protocol);
  fs::copy(labels / "train.json", labels / "ak_P3_bird/test.json");
  fs::rename(labels / "train.json", labels / "ak_P3_fish/train.json");
  fs::rename(labels / "val.json", labels / "ak_P3_fish/test.json");
  ppap({"reproduce", "table3", "--data", animals.data, "--out", animals / "out", "--recipe",
        fixture("pose/small.yaml"), "--row", "PPAP RN50, P3_fish"})
      .json();
  const std::string run = animals / "out/ppap-rn50-P3_fish-seed1";
  CHECK(Json::read(run + ".json")["instances"].integer(0) == 2);
  CHECK(Json::read(run + ".PPAP-RN50--P3-fish-to-bird.json")["instances"].integer(0) == 4);
}

}  // namespace
}  // namespace ppap::test
