// ppap eval
#include "ppap/cli/model_options.h"
#include "ppap/cli/scores.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

void add_eval(Command ppap) {
  struct Arguments {
    ModelOptions model;
    fs::path data, predictions;
    std::string split;
    ReadOptions read{.pictures = ReadOptions::Pictures::headers};
  };
  const Command eval = ppap.add("eval", "Score a pose model on labelled pictures");
  auto& in = eval.keep<Arguments>();
  in.model.add_to(eval);
  eval.option("--data", in.data, "A data set's folder, or one annotation file").required();
  eval.option("--split", in.split, "By default a folder's val split, or all of a file");
  eval.option("--skeleton", in.read.skeleton_file, "A file that overrides names and sigmas");
  eval.option("--save-predictions", in.predictions, "Write COCO keypoint results here");
  eval.flag("--flatten-scores", in.model.predict.flatten_scores,
            "Replace each prompt's score map by its mean, to see what the prompts add");

  eval.allow_ranks();
  eval.run([&in](const Common& common) {
    const pose::SavedModel saved = in.model.open();
    for (const fs::path& input : {in.data, in.model.path}) {
      require_input(fs::weakly_canonical(input) != fs::weakly_canonical(in.predictions),
                    "--save-predictions would overwrite {}; name another file", input.string());
    }
    PoseData data = read_for_scoring(in.data, in.split, in.read);
    PoseSet& set = data.splits[0];
    data.findings.reject_problems();
    adopt_skeleton(set, saved.skeleton, data.findings);
    report_findings(data.findings);
    require_input(!set.usable().empty(), "{}: has no labelled animal to score", in.data.string());

    const auto [device, dtype] = common.compute();
    const pose::Model model(saved, device, dtype, in.model.predict, in.model.seed);
    const auto [predictions, scores] = model->evaluate(set);
    if (!in.predictions.empty() && ranks::is_leader())
      write_coco_results(in.predictions, set, predictions);
    print_scores(common, scores);
  });
}

const Registration registration(11, add_eval);

}  // namespace
}  // namespace ppap::cli
