// `ppap prompt`, as a user runs it, on pictures of flat colours.
#include <algorithm>
#include <csignal>

#include "data/image.h"
#include "tests/cli/program.h"
#include "tests/clip/fixtures.h"

using namespace ppap;
using namespace ppap::test;

namespace {

struct Workspace : TempDir {
  const fs::path data = path / "colours", run = path / "run";
  std::vector<std::string> environment;

  Workspace() {
    Rng rng(1);
    const char* names[] = {"blue", "green", "red", "sky_gray"};
    for (int label = 0; label < 4; ++label) {
      for (int i = 0; i < 8; ++i) {
        Image image(20, 16);
        for (size_t at = 0; at < image.pixels.size(); ++at) {
          image.pixels[at] = (2 - at % 3 == label ? 200 : 40) + rng.below(30);
        }
        write_image(data / (i < 5 ? "train" : "test") / names[label] / fmt::format("{}.png", i),
                    image);
      }
    }
  }

  Outcome train(const Words& more, const fs::path& clip = fixture("clip/sharded")) const {
    return run_ppap(Words{"prompt", "train", "--data", data, "--out", run, "--clip", clip, "--json",
                          "--threads", "1", "--device", "cpu", "--precision", "f32"} +
                        more,
                    environment);
  }
  Outcome use(const fs::path& command, const Words& more) const {
    return run_ppap(
        Words{"prompt", command, run, "--json", "--device", "cpu", "--precision", "f32"} + more);
  }
  std::vector<float> context() const {
    return load_safetensors(run / "model.safetensors").tensors.at("prompt.context").values();
  }
};

std::string refusal(const Outcome& outcome) {
  CHECK(outcome.status == 2);
  return outcome.err;
}

}  // namespace

TEST_CASE("each method learns, and its saved file scores the same") {
  const Workspace space;
  const double untrained = space.train({"--method", "zero-shot"}).json()["accuracy"].number(1);
  CHECK(untrained < 0.6);
  for (const Words& method :
       std::vector<Words>{{"coop"},
                          {"cocoop"},
                          {"kgcoop", "--set", "knowledge_weight=0.5"},
                          {"maple", "--set", "depth=2"},
                          {"pmpo", "--set", "depth=3", "--set", "prompts=2"}}) {
    CAPTURE(method[0]);
    fs::remove_all(space.run);
    const Words recipe{"--epochs", "30", "--batch", "4", "--set", "learning_rate=0.01", "--method"};
    const double accuracy = space.train(recipe + method).json()["accuracy"].number(0);
    CHECK(accuracy > 0.7);
    CHECK(space.use("eval", {"--data", space.data}).json()["accuracy"].number(0) == accuracy);
    CHECK(std::ranges::count(map_file(space.run / "log.csv").bytes, '\n') == 31);
  }
}

TEST_CASE("base-to-new, other data sets and unseen labels") {
  const Workspace space;
  const Outcome outcome =
      space.train({"--method", "coop", "--protocol", "base-to-new", "--epochs", "20"});
  const Json result = outcome.json();
  CHECK_CONTAINS(outcome.err, "10 pictures of 2 classes");
  CHECK(result["parameters"].integer(0) == 4 * 16);
  const double base = result["base"].number(0), unseen = result["new"].number(0);
  CHECK(result["H"].number(-1) == doctest::Approx(2 * base * unseen / (base + unseen)));
  CHECK(space.use("eval", {"--data", space.data}).json()["H"].dump() == result["H"].dump());

  const fs::path other = space / "other";
  fs::copy(space.data, other, fs::copy_options::recursive);
  for (const char* split : {"train", "test"}) fs::remove_all(other / split / "red");
  const Json both = space.use("eval", {"--data", space.data, other}).json();
  CHECK(both["accuracy"].number(-1) ==
        doctest::Approx((both["colours"].number(0) + both["other"].number(0)) / 2));

  const fs::path picture = space.data / "test/red/5.png";
  const Json known = space.use("predict", {picture}).json();
  CHECK(known["labels"].dump() == R"(["blue", "green", "red", "sky gray"])");
  const Json asked = space.use("predict", {picture, "--labels", "cat,sky_gray"}).json();
  CHECK(asked["logits"].items().at(0).items().at(1).number(0) ==
        doctest::Approx(known["logits"].items().at(0).items().at(3).number(0)).epsilon(1e-4));
}

TEST_CASE("a seed fixes the prompts, and kept features do not change them") {
  const Workspace space;
  const auto trained = [&](const Words& more) {
    fs::remove_all(space.run);
    space.train(Words{"--method", "coop", "--shots", "2"} + more).json();
    return tensor_of(space.context());
  };
  const Tensor first = trained({"--epochs", "3"});
  CHECK(trained({"--epochs", "3"}).values() == first.values());
  CHECK(relative_error(trained({"--epochs", "3", "--set", "views=3"}), first) < 1e-5);
  CHECK(relative_error(trained({"--epochs", "3", "--set", "views=1"}), first) > 1e-5);
  CHECK(relative_error(trained({"--epochs", "3", "--seed", "2"}), first) > 1e-4);
  CHECK(relative_error(trained({"--time", "0.2s"}), first) > 0);
}

TEST_CASE("a ResNet serves the methods that prompt only the text") {
#ifndef PPAP_ZIP
  SKIP("built without libzip");
#endif
  const Workspace space;
  const fs::path resnet = fixture("clip/resnet/checkpoint.pth");
  CHECK_CONTAINS(refusal(space.train({"--method", "maple"}, resnet)), "need a ViT");
  const Json trained = space.train({"--method", "coop", "--epochs", "2"}, resnet).json();
  CHECK(space.use("eval", {"--data", space.data}).json()["accuracy"].dump() ==
        trained["accuracy"].dump());
}

TEST_CASE("bad input is named before a run folder is made") {
  const Workspace space;
  CHECK_CONTAINS(refusal(space.train({"--method", "coop", "--set", "lenght=2"})), "'length'");
  CHECK_CONTAINS(refusal(space.train({"--method", "pmpo"})), "--set depth=3");
  CHECK_CONTAINS(refusal(space.train({"--method", "pmpo", "--set", "depth=2"})), "4 prompts");
  CHECK_CONTAINS(
      refusal(space.train({"--method", "coop", "--set", "length=12", "--protocol", "base-to-new"})),
      "'sky gray' needs");
  write_file(space.data / "test/red/broken.png", "not a picture");
  CHECK_CONTAINS(refusal(space.train({"--method", "coop"})), "broken.png");
  CHECK(!fs::exists(space.run));
}

TEST_CASE("a run is not overwritten, and its model is tied to its CLIP and its format") {
  const Workspace space;
  fs::copy(fixture("clip/sharded"), space / "clip");
  write_file(space.data / "train/red/notes.txt", "stray");
  const Outcome outcome = space.train({"--method", "coop", "--epochs", "1"}, space / "clip");
  CHECK(outcome.status == 0);
  CHECK_CONTAINS(outcome.err, "warning");  // there are fewer pictures than shots
  CHECK_CONTAINS(refusal(space.train({"--method", "coop"})), "already holds run.yaml");

  const Words data{"--data", space.data};
  fs::rename(space / "clip", space / "moved");
  CHECK_CONTAINS(refusal(space.use("eval", data)), "--clip");
  CHECK(space.use("eval", data + Words{"--clip", space / "moved"}).status == 0);
  TensorFile other = load_safetensors(fixture("clip/open_clip/open_clip_model.safetensors"));
  other.tensors["ln_final.bias"] = zeros({16});
  save_safetensors(space / "moved/other.safetensors", other);
  CHECK_CONTAINS(
      refusal(space.use("eval", data + Words{"--clip", space / "moved/other.safetensors"})),
      "has other weights");

  TensorFile file = load_safetensors(space.run / "model.safetensors");
  file.metadata["version"] = "2";
  save_safetensors(space.run / "model.safetensors", file);
  CHECK_CONTAINS(refusal(space.use("eval", data)), "format version 2");
}

TEST_CASE("a prompt run that is stopped and killed ends bit for bit as one left alone") {
  const Workspace space;
  const Words start{"prompt",   "train",    "--method", "pmpo",
                    "--set",    "depth=3",  "--set",    "prompts=2",
                    "--epochs", "200",      "--batch",  "20",
                    "--data",   space.data, "--clip",   fixture("clip/sharded"),
                    "--out"};
  const Words resume{"prompt", "train", "--resume", space.run};
  const auto run = [&](const Words& command, int signal = 0) {
    const auto send = after_some_steps(space.run, [=](int child) { kill(child, signal); });
    return run_ppap(command + Words{"--threads", "1", "--device", "cpu", "--json"}, {},
                    signal != 0 ? send : nullptr);
  };
  const Outcome stopped = run(start + Words{space.run}, SIGTERM);
  CHECK(stopped.status == 1);
  CHECK_CONTAINS(stopped.err, "ppap prompt train --resume");
  CHECK(run(resume, SIGKILL).status == 128 + SIGKILL);
  CHECK_CONTAINS(refusal(run(resume + Words{"--shots", "2"})), "--resume");
  const Json result = run(resume).json();
  CHECK(result["resumed_step"].integer(0) >= 10);

  run(start + Words{space / "alone"}).json();
  for (const char* file : {"model.safetensors", "log.csv"}) {
    CHECK((map_file(space.run / file).bytes == map_file(space / "alone" / file).bytes));
  }
  CHECK(run(resume).json()["accuracy"].dump() == result["accuracy"].dump());
}

TEST_CASE("several ranks learn the same prompts, and count each test picture once") {
  if (as_ranks(2).empty()) SKIP("built without MPI");
  Workspace space;
  const Words pmpo{"--method", "pmpo", "--set", "depth=3", "--set", "prompts=2", "--epochs", "2"};
  const Json alone = space.train(pmpo).json();
  const Tensor context = tensor_of(space.context());
  fs::remove_all(space.run);
  space.environment = as_ranks(3);
  CHECK(space.train(pmpo).json()["accuracy"].dump() == alone["accuracy"].dump());
  CHECK(relative_error(tensor_of(space.context()), context) < 1e-5);
  CHECK(std::ranges::count(map_file(space.run / "log.csv").bytes, '\n') == 3);
  CHECK_CONTAINS(refusal(run_ppap({"prompt", "predict", space.run, space.data}, as_ranks(2))),
                 "'ppap prompt predict' does not divide its work");
}

TEST_CASE("reproduce averages over data sets, transfers between them, and sweeps") {
  const Workspace space;
  const fs::path root = space / "sets";
  fs::create_directory(root);
  // Two data sets in CoOp's layout, of four classes and of two.
  const std::vector<std::string> classes{"blue", "green", "red", "sky_gray"};
  for (const auto& [folder, name, images, count] :
       {std::tuple{"oxford_pets", "OxfordPets", "images", 4}, {"eurosat", "EuroSAT", "2750", 2}}) {
    fs::create_directory(root / folder);
    fs::copy(space.data, root / folder / images, fs::copy_options::recursive);
    Json split = Json::object({{"val", std::vector<Json>{}}});
    for (const std::string part : {"train", "test"}) {
      std::vector<Json> entries(count);
      for (int label = 0; label < count; ++label) {
        const auto path = fmt::format("{}/{}/{}.png", part, classes[label], part == "test" ? 5 : 0);
        entries[label] = std::vector<Json>{path, label, classes[label]};
      }
      split.set(part, entries);
    }
    write_file(root / folder / fmt::format("split_zhou_{}.json", name), split.dump());
  }
  const auto reproduce = [&](const fs::path& table, const Words& more) {
    return run_ppap(Words{"reproduce", table, "--data", root, "--out", space.run, "--json",
                          "--epochs", "1", "--threads", "1", "--clip", fixture("clip/sharded")} +
                    more)
        .json();
  };
  const auto figure = [](const Json& table, int row, const char* column,
                         const char* kind = "mean") {
    return table["rows"].items().at(row)[column][kind].number(-1);
  };
  const Json split = reproduce("pmpo-base-to-new", {"--row", "CoCoOp"});
  const double base = (figure(split, 0, "base") + figure(split, 1, "base")) / 2;
  const double unseen = (figure(split, 0, "new") + figure(split, 1, "new")) / 2;
  CHECK(figure(split, 2, "H") == doctest::Approx(2 * base * unseen / (base + unseen)));
  CHECK(figure(split, 2, "H", "published") == doctest::Approx(0.7583));

  const Json transfer = reproduce("pmpo-cross-dataset", {"--row", "CoCoOp"});
  CHECK(figure(transfer, 0, "EuroSAT") >= 0);
  CHECK(figure(transfer, 0, "EuroSAT", "published") == doctest::Approx(0.4537));
  CHECK(figure(reproduce("pmpo-cost", {"--row", "CoCoOp"}), 0, "parameters") == 64 + 66 + 48);

  // The transfer above has already made one of the few-shot runs.
  const std::map<std::string, int> runs{{"few-shot", 11}, {"prompts", 12}, {"depth", 8},
                                        {"length", 10},   {"shots", 6},    {"manual", 4},
                                        {"variants", 6}};
  for (const auto& [name, count] : runs) {
    CHECK(reproduce("pmpo-" + name, {"--dry-run"})["commands"].items().size() == count);
  }
  for (const char* folder : {"imagenet", "imagenetv2"}) fs::create_directory(root / folder);
  const Json commands = reproduce("pmpo-domain", {"--dry-run", "--row", "MaPLe"})["commands"];
  CHECK_CONTAINS(commands.items().at(0).text(), "--set depth=3");
  CHECK_CONTAINS(commands.items().at(1).text(), "/imagenetv2");
}
