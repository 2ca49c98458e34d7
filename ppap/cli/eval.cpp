// ppap eval
#include "data/paths.h"
#include "ppap/cli/model_options.h"
#include "ppap/cli/scores.h"
#include "ppap/pose/track.h"
#include "ppap/report/report.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

struct Arguments {
  ModelOptions model;
  fs::path data, predictions, report, rival;
  std::string split;
  ReadOptions read{.pictures = ReadOptions::Pictures::headers};
  bool without_boxes = false;
};

/// A model and how it did.
struct Scored {
  Scored(const pose::SavedModel& saved, const Arguments& in, const PoseSet& set, Compute compute)
      : file(saved.weights.name),
        model(saved, compute.device, compute.dtype, in.model.predict, in.model.seed),
        evaluation(model->evaluate(set)) {
    // Boxes that come from the labels give the answer away, and prediction will have none.
    if (in.without_boxes || set.boxes_from_points) {
      without_boxes = pose::evaluate_without_boxes(*model, set).scores;
    }
  }
  report::Subject subject() const { return {file, *model, evaluation, without_boxes}; }

  fs::path file;
  pose::Model model;
  pose::Predictor::Evaluation evaluation;
  std::optional<Scores> without_boxes;
};

std::optional<pose::SavedModel> open_rival(const Arguments& in, const Skeleton& skeleton) {
  if (in.rival.empty()) return {};
  require_input(!in.report.empty(), "--compare shows in the report; add --report FILE.html");
  ModelOptions options = in.model;
  options.path = in.rival;
  pose::SavedModel rival = options.open();
  require_input(rival.skeleton.names == skeleton.names,
                "{}: does not have the keypoints of {}, in their order; compare like with like",
                in.rival.string(), in.model.path.string());
  return rival;
}

void evaluate(const Arguments& in, const Common& common) {
  const pose::SavedModel saved = in.model.open();
  const std::optional<pose::SavedModel> rival = open_rival(in, saved.skeleton);
  for (const fs::path& input : {in.data, in.model.path}) {
    require_input(fs::weakly_canonical(input) != fs::weakly_canonical(in.predictions),
                  "--save-predictions would overwrite {}; name another file", input.string());
  }
  require_input(in.report.empty() || has_extension(in.report, ".html .htm"),
                "--report {}: name a file that ends in .html", in.report.string());
  PoseData data = read_for_scoring(in.data, in.split, in.read);
  PoseSet& set = data.splits[0];
  data.findings.reject_problems();
  adopt_skeleton(set, saved.skeleton, data.findings);
  report_findings(data.findings);
  require_input(!set.usable().empty(), "{}: has no labelled animal to score", in.data.string());

  const Compute compute = common.compute();
  const Scored scored(saved, in, set, compute);
  std::vector<report::Subject> subjects{scored.subject()};
  std::optional<Scored> other;
  if (rival) subjects.push_back(other.emplace(*rival, in, set, compute).subject());
  if (!ranks::is_leader()) return;
  if (!in.predictions.empty())
    write_coco_results(in.predictions, set, scored.evaluation.predictions);
  if (!in.report.empty()) report::write_report(in.report, set, subjects);

  Json result = scores_json(scored.evaluation.scores);
  std::string text = scores_text(scored.evaluation.scores);
  if (const auto& found = scored.without_boxes) {
    result.set("without_boxes", scores_json(*found));
    text += fmt::format(
        "Without boxes: AP {:.3f}  PCK@0.05 {:.3f}  mean error {:.2f} pixels\n"
        "  Each picture was searched for one animal, as `ppap predict` does.\n",
        found->ap, found->pck, found->pixel_error);
  }
  common.print(result, text);
}

void add_eval(Command ppap) {
  const Command eval = ppap.add("eval", "Score a pose model on labelled pictures");
  auto& in = eval.keep<Arguments>();
  in.model.add_to(eval);
  eval.option("--data", in.data, "A data set's folder, or one annotation file").required();
  eval.option("--split", in.split, "By default a folder's val split, or all of a file");
  eval.option("--skeleton", in.read.skeleton_file, "A file that overrides names and sigmas");
  eval.option("--save-predictions", in.predictions, "Write COCO keypoint results here");
  eval.option("--report", in.report, "Write a web page of the results here");
  eval.option("--compare", in.rival, "A second model, to show beside this one in the report");
  eval.flag("--without-boxes", in.without_boxes,
            "Also score by searching each picture; always done if the labels have no boxes");
  eval.flag("--flatten-scores", in.model.predict.flatten_scores,
            "Replace each prompt's score map by its mean, to see what the prompts add");
  eval.allow_ranks();
  eval.allow_int8();
  eval.run([&in](const Common& common) {
    in.model.predict.int8 = common.int8();
    evaluate(in, common);
  });
}

const Registration registration(11, add_eval);

}  // namespace
}  // namespace ppap::cli
