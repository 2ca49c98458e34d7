// ppap demo
#include "data/animals.h"
#include "data/draw.h"
#include "ppap/cli/scores.h"
#include "ppap/cli/train.h"

namespace ppap::cli {
namespace {

constexpr int training_animals = 2000, unseen_animals = 200, drawn_animals = 12;

/// runs/demo, or runs/demo-2 and so on if that is taken.
fs::path unused_folder() {
  fs::path folder = "runs/demo";
  for (int n = 2; fs::exists(folder); ++n) folder = fmt::format("runs/demo-{}", n);
  return folder;
}

void draw_unseen(const fs::path& run, const fs::path& picture, const Compute& compute) {
  const PoseData data =
      read_for_scoring(run / "animals", "", {.pictures = ReadOptions::Pictures::headers});
  const PoseSet& set = data.splits[0];
  std::vector<int> instances = set.usable();
  instances.resize(drawn_animals);
  const pose::Model model(pose::SavedModel::open(run), compute.device, compute.dtype);
  Findings findings;
  std::vector<Image> tiles;
  for (const Prediction& found : model->predict(set, instances, findings)) {
    tiles.push_back(
        pose_tile(read_image(set.images[found.image].path), found.box, found.pose, set.skeleton));
  }
  findings.reject_problems();
  write_image(picture, contact_sheet(tiles));
}

void add_demo(Command ppap) {
  struct Arguments {
    fs::path out;
    std::vector<std::string> assignments;
  };
  const Command demo = ppap.add("demo", "Train on generated animals, score, and draw the result");
  auto& in = demo.keep<Arguments>();
  demo.option("--out", in.out, "A new folder; by default runs/demo");
  demo.option("--set", in.assignments, "key=value: change one key of the demo recipe");

  demo.run([&in](const Common& common) {
    const double started = now();
    const fs::path out = in.out.empty() ? unused_folder() : in.out;
    const fs::path animals = out / "animals", picture = out / "demo.png";
    const pose::Recipe recipe = pose::Recipe::load("demo", in.assignments);
    RunFolder::check_free(pose::pose_run, out);
    for (const fs::path& path : {animals, picture}) {
      require_input(!fs::exists(path), "{}: already exists; choose another --out", path.string());
    }
    const Compute compute = common.compute();
    say("generating {} animals in {}", training_animals + unseen_animals, animals.string());
    write_generated_animals(animals, training_animals, unseen_animals);

    const Scores scores =
        start_run(out, recipe, {.data = animals}, 0, compute, started).evaluation.scores;
    draw_unseen(out, picture, compute);
    common.print(scores_json(scores).set("picture", picture.string()),
                 fmt::format("{}\nPoses found on animals that it did not train on: {}\n",
                             scores_text(scores), picture.string()));
  });
}

const Registration registration(0, add_demo);

}  // namespace
}  // namespace ppap::cli
