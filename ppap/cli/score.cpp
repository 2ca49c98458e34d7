#include "ppap/cli/scores.h"

namespace ppap::cli {
namespace {

std::string rate(double value) { return value < 0 ? "-" : fmt::format("{:.3f}", value); }
std::string pixels(double value) { return value < 0 ? "-" : fmt::format("{:.2f}", value); }

void add_score(Command ppap) {
  struct Arguments {
    fs::path truth, predictions;
    std::string split;
    ReadOptions options{.pictures = ReadOptions::Pictures::ignore};
  };
  const Command score = ppap.add("score", "Score COCO keypoint results from any tool, as they are");
  auto& arguments = score.keep<Arguments>();
  score.option("--gt", arguments.truth, "The labels").required();
  score.option("--pred", arguments.predictions, "COCO keypoint results").required();
  score.option("--split", arguments.split, "The split, if --gt is a data set's folder");
  score.option("--skeleton", arguments.options.skeleton_file, "A skeleton file, for its sigmas");
  score.run([&](const Common& common) {
    const PoseData data = read_for_scoring(arguments.truth, arguments.split, arguments.options);
    report_findings(data.findings);
    const PoseSet& truth = data.splits[0];
    print_scores(common, score_predictions(truth, read_coco_results(arguments.predictions, truth)));
  });
}
const Registration registration(50, add_score);

}  // namespace

Json scores_json(const Scores& scores) {
  std::vector<Json> species, keypoints;
  species.reserve(scores.species.size());
  keypoints.reserve(scores.keypoints.size());
  for (const auto& [name, instances, ap, pck] : scores.species) {
    species.push_back(
        Json::object({{"name", name}, {"instances", instances}, {"AP", ap}, {"PCK", pck}}));
  }
  for (const auto& [name, labelled, sigma, pck, error] : scores.keypoints) {
    keypoints.push_back(Json::object({{"name", name},
                                      {"labelled", labelled},
                                      {"sigma", sigma},
                                      {"PCK", pck},
                                      {"pixel_error", error}}));
  }
  return Json::object({{"AP", scores.ap},
                       {"AP50", scores.ap50},
                       {"AP75", scores.ap75},
                       {"APM", scores.ap_medium},
                       {"APL", scores.ap_large},
                       {"AR", scores.ar},
                       {"PCK", scores.pck},
                       {"instances", scores.instances},
                       {"PCK_pooled", scores.pck_pooled},
                       {"PCK_definition", kPckDefinition},
                       {"pixel_error", scores.pixel_error},
                       {"sigmas_known", scores.sigmas_known},
                       {"species", species},
                       {"keypoints", keypoints}});
}

std::string scores_text(const Scores& scores) {
  constexpr const char* kRow = "{:<24} {:>9} {:>7} {:>7} {:>7}\n";
  std::string text = fmt::format(kRow, "keypoint", "labelled", "sigma", "PCK", "pixels");
  for (const auto& [name, labelled, sigma, pck, error] : scores.keypoints) {
    text += fmt::format(kRow, name, labelled, rate(sigma), rate(pck), pixels(error));
  }
  if (scores.species.size() > 1) {
    constexpr const char* kSpeciesRow = "{:<24} {:>9} {:>7} {:>7}\n";
    text += "\n" + fmt::format(kSpeciesRow, "species", "instances", "AP", "PCK");
    for (const auto& [name, instances, ap, pck] : scores.species) {
      text += fmt::format(kSpeciesRow, name, instances, rate(ap), rate(pck));
    }
  }
  text += fmt::format("\nAP {}  AP50 {}  AP75 {}  APM {}  APL {}  AR {}  on {} instances\n",
                      rate(scores.ap), rate(scores.ap50), rate(scores.ap75), rate(scores.ap_medium),
                      rate(scores.ap_large), rate(scores.ar), scores.instances);
  if (!scores.sigmas_known)
    text += fmt::format("  The labels give no OKS sigmas, so each is {}.\n", kDefaultSigma);
  return text + fmt::format("PCK@0.05 {}  (pooled {})  mean error {} pixels\n  PCK is the {}.\n",
                            rate(scores.pck), rate(scores.pck_pooled), pixels(scores.pixel_error),
                            kPckDefinition);
}

void report_findings(const Findings& findings) {
  for (const std::string& warning : findings.warnings) say("warning: {}", warning);
  findings.reject_problems();
}

}  // namespace ppap::cli
