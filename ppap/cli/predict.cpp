// ppap predict
#include <algorithm>
#include <numeric>

#include "data/draw.h"
#include "ppap/cli/model_options.h"
#include "ppap/cli/scores.h"

namespace ppap::cli {
namespace {

/// Keypoints that are less sure than this are not drawn.
constexpr double drawn_confidence = 0.2;

fs::path plain_path(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Each picture keeps its path below the folder that they all share, so equal names cannot collide.
void draw_predictions(const fs::path& folder, const PoseSet& set,
                      const std::vector<Prediction>& predictions) {
  std::map<int, std::vector<const Prediction*>> by_picture;
  for (const Prediction& found : predictions) by_picture[found.image].push_back(&found);
  const std::vector pictures(by_picture.begin(), by_picture.end());
  fs::path shared = plain_path(set.images[0].path).parent_path();
  for (const PoseImage& image : set.images) {
    while (!lies_under(plain_path(image.path), shared)) shared = shared.parent_path();
  }

  Progress progress("draw", std::ssize(pictures), "pictures");
  parallel_for(std::ssize(pictures), [&](int64_t i) {
    const fs::path& source = set.images[pictures[i].first].path;
    Image picture = read_image(source);
    for (const Prediction* found : pictures[i].second) {
      draw_pose(picture, found->pose, set.skeleton, drawn_confidence);
    }
    fs::path name = plain_path(source).lexically_relative(shared);
    const fs::path kind = name.extension();
    if (kind != ".jpg" && kind != ".jpeg" && kind != ".png") name += ".jpg";
    write_image(folder / name, picture);
    progress.advance();
  });
}

void add_predict(Command ppap) {
  struct Arguments {
    ModelOptions model;
    std::vector<fs::path> inputs;
    fs::path out;
    std::string boxes = "whole", format = "coco";
    bool draw = false;
  };
  const Command predict = ppap.add("predict", "Find the poses in pictures");
  auto& in = predict.keep<Arguments>();
  in.model.add_to(predict);
  predict.option("INPUT", in.inputs, "Pictures, or folders of them").required();
  predict.option("--out", in.out, "The folder for the results").required();
  predict.option("--boxes", in.boxes, "whole, or a COCO file of annotations or detections");
  predict.option("--format", in.format, "coco, csv or dlc").one_of({"coco", "csv", "dlc"});
  predict.flag("--draw", in.draw, "Also write the pictures with their poses, under drawn/");

  predict.run([&in](const Common& common) {
    require_input(in.boxes != "track", "--boxes track is not available; give whole or a COCO file");
    const pose::SavedModel saved = in.model.open();
    const fs::path drawn = in.out / "drawn";
    const fs::path results = in.out / (in.format == "coco"  ? "predictions.json"
                                       : in.format == "csv" ? "predictions.csv"
                                                            : "predictions_dlc.csv");
    require_input(fs::weakly_canonical(in.boxes) != fs::weakly_canonical(results),
                  "{}: would be overwritten by the results; choose another --out", in.boxes);
    std::vector<fs::path> pictures = list_images(in.inputs);
    // What an earlier --draw left there is neither predicted on nor drawn over.
    std::erase_if(pictures, [own = fs::weakly_canonical(drawn)](const fs::path& picture) {
      return lies_under(fs::weakly_canonical(picture), own);
    });
    require_input(!pictures.empty(), "{}: is where drawings go; choose another --out",
                  drawn.string());

    Findings findings;
    const PoseSet set = in.boxes == "whole"
                            ? whole_pictures(pictures, saved.skeleton, findings)
                            : boxed_pictures(pictures, in.boxes, saved.skeleton, findings);
    report_findings({.warnings = findings.warnings});
    std::error_code error;
    fs::create_directories(in.out, error);
    require_input(!error, "{}: cannot make the folder: {}; choose another --out", in.out.string(),
                  error.message());

    const auto [device, dtype] = common.compute();
    const pose::Model model(saved, device, dtype, in.model.predict, in.model.seed);
    std::vector<int> instances(set.instances.size());
    std::iota(instances.begin(), instances.end(), 0);
    const std::vector<Prediction> predictions = model->predict(set, instances, findings);
    if (predictions.empty()) findings.reject_problems();

    const auto write = in.format == "coco"  ? write_coco_results
                       : in.format == "csv" ? write_tidy_csv
                                            : write_dlc_csv;
    write(results, set, predictions);
    if (in.draw && !predictions.empty()) draw_predictions(drawn, set, predictions);
    common.print(Json::object({{"instances", predictions.size()},
                               {"file", results.string()},
                               {"problems", findings.problems}}),
                 fmt::format("wrote {} poses to {}\n", predictions.size(), results.string()));
    findings.reject_problems();
  });
}

const Registration registration(13, add_predict);

}  // namespace
}  // namespace ppap::cli
