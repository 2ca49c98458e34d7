// ppap predict
#include "ppap/cli/predict.h"

#include <algorithm>
#include <set>

#include "data/draw.h"
#include "data/paths.h"
#include "data/video.h"
#include "ppap/cli/scores.h"
#include "ppap/pose/track.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

fs::path plain_path(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

struct Inputs {
  std::vector<fs::path> pictures, videos;
};

/// Each file once. What an earlier --draw left is neither predicted on nor drawn over.
Inputs list_inputs(const PredictArguments& in, Findings& findings) {
  const fs::path drawn = fs::weakly_canonical(in.drawn());
  const auto is_media = [](const fs::path& path) {
    return is_image_name(path) || is_video_name(path);
  };
  Inputs inputs;
  std::set<fs::path> seen;
  for (const fs::path& input : in.inputs) {
    const auto files = is_folder(input) ? files_under(input, is_media) : std::vector{input};
    if (!is_present(input) || files.empty()) {
      findings.problems.push_back(input.string() + (files.empty() ? ": holds no picture or video"
                                                                  : ": no such file or folder"));
      continue;
    }
    for (const fs::path& file : files) {
      if (lies_under(fs::weakly_canonical(file), drawn)) continue;
      if (!seen.insert(plain_path(file)).second) continue;
      (is_video_name(file) ? inputs.videos : inputs.pictures).push_back(file);
    }
  }
  if (seen.empty()) findings.reject_problems();
  require_input(!seen.empty(), "{}: is where drawings go; choose another --out",
                in.drawn().string());
  return inputs;
}

void draw_predictions(const PredictArguments& in, const PoseSet& set,
                      const std::vector<Prediction>& predictions) {
  std::map<int, std::vector<const Prediction*>> by_picture;
  for (const Prediction& found : predictions) by_picture[found.image].push_back(&found);
  const std::vector pictures(by_picture.begin(), by_picture.end());
  std::vector<fs::path> paths(set.images.size());
  std::ranges::transform(set.images, paths.begin(), &PoseImage::path);
  const std::vector<fs::path> names = short_names(paths);

  Progress progress("draw", std::ssize(pictures), "pictures");
  parallel_for(std::ssize(pictures), [&](int64_t i) {
    Image picture = read_image(paths[pictures[i].first]);
    for (const Prediction* found : pictures[i].second) {
      draw_pose(picture, found->pose, set.skeleton, in.cutoff);
    }
    fs::path name = names[pictures[i].first];
    const fs::path kind = name.extension();
    if (kind != ".jpg" && kind != ".jpeg" && kind != ".png") name += ".jpg";
    write_image(in.drawn() / name, picture);
    progress.advance();
  });
}

/// Each rank predicts and draws its share of the pictures, and gets all the poses.
std::vector<Prediction> predict_pictures(const PredictArguments& in, const PoseSet& set,
                                         const pose::Predictor& predictor, Findings& findings) {
  if (set.images.empty()) return {};
  const ranks::Share own = ranks::share(std::ssize(set.images));
  std::vector<int> instances;
  for (int i = 0; i < std::ssize(set.instances); ++i) {
    const int picture = set.instances[i].image;
    if (picture >= own.first && picture < own.first + own.count) instances.push_back(i);
  }
  // With no file of boxes, instance i is the whole of picture i.
  std::vector<Prediction> found = in.boxes == "track"
                                      ? pose::search(predictor, set, instances, findings)
                                      : predictor.predict(set, instances, findings);
  std::erase_if(found, [&](const Prediction& one) { return one.score < in.min_score; });
  if (in.draw) draw_predictions(in, set, found);
  return pose::gather_predictions(found, set.skeleton.size());
}

/// Every rank's lines, each once.
std::vector<std::string> gather_lines(const std::vector<std::string>& own) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const std::string& text : ranks::gather(Json(own).dump())) {
    const Json theirs = Json::parse(text, "a rank's messages");
    for (const Json& line : theirs.items()) {
      if (seen.insert(line.text()).second) lines.push_back(line.text());
    }
  }
  return lines;
}

std::string describe(const Json& video) {
  return fmt::format("{} {}: {} frames, {} with a pose\n",
                     video["skipped"].boolean(false) ? "already done," : "wrote",
                     video["file"].text(), video["frames"].integer(0), video["found"].integer(0));
}

void predict_all(const PredictArguments& in, const Common& common) {
  require_input(in.smooth % 2 == 1, "--smooth: the window must be an odd number of frames");
  const pose::SavedModel saved = in.model.open();
  Findings findings;
  const auto [pictures, videos] = list_inputs(in, findings);
  require_input(in.smooth == 1 || !videos.empty(), "--smooth is for video; leave it out");
  const fs::path results = in.results("predictions");
  const PoseSet set = in.boxes_from_file() && !pictures.empty()
                          ? boxed_pictures(pictures, in.boxes, saved.skeleton, findings)
                          : whole_pictures(pictures, saved.skeleton, findings);
  std::error_code error;
  fs::create_directories(in.out, error);
  require_input(!error, "{}: cannot make the folder: {}; choose another --out", in.out.string(),
                error.message());

  const auto [device, dtype] = common.compute();
  const pose::Model model(saved, device, dtype, in.model.predict, in.model.seed);
  const std::vector<Prediction> predictions = predict_pictures(in, set, *model, findings);
  const auto doubtful = std::ranges::count_if(
      predictions, [](const Prediction& one) { return one.score < pose::default_min_score; });
  if (in.boxes == "track" && in.min_score < 0 && doubtful > 0) {
    findings.warnings.push_back(
        fmt::format("{} pictures may show no animal; --min-score {} leaves them without a pose",
                    doubtful, pose::default_min_score));
  }
  Json summary = Json::object({{"instances", predictions.size()}});
  std::string text;
  // If nothing could be read, earlier results stay.
  if (!predictions.empty() || (!set.images.empty() && in.min_score >= 0)) {
    const auto write = in.format == "coco"  ? write_coco_results
                       : in.format == "csv" ? write_tidy_csv
                                            : write_dlc_csv;
    if (ranks::is_leader()) write(results, set, predictions);
    summary.set("file", results.string());
    text = fmt::format("wrote {} poses to {}\n", predictions.size(), results.string());
  }

  std::vector<Json> done;
  if (!videos.empty()) done = predict_videos(in, videos, saved, model, dtype, findings);
  for (const Json& video : done) text += describe(video);
  findings = {gather_lines(findings.problems), gather_lines(findings.warnings)};
  if (!ranks::is_leader()) return;
  summary.set("videos", done).set("problems", findings.problems).set("warnings", findings.warnings);
  if (!text.empty()) common.print(summary, text);
  report_findings(findings);
}

void add_predict(Command ppap) {
  const Command predict = ppap.add("predict", "Find the poses in pictures and video");
  auto& in = predict.keep<PredictArguments>();
  in.model.add_to(predict);
  predict.option("INPUT", in.inputs, "Pictures, videos, or folders of them").required();
  predict.option("--out", in.out, "The folder for the results").required();
  predict.option("--boxes", in.boxes,
                 "track (find one animal), whole, or a COCO or CSV file of boxes");
  predict.option("--format", in.format, "coco, csv or dlc").one_of({"coco", "csv", "dlc"});
  predict
      .option("--min-score", in.min_score,
              fmt::format("Leave a blank for a pose that scores less; {} when tracking in video",
                          pose::default_min_score))
      .range(0, 1);
  predict.option("--smooth", in.smooth, "Take each position's median over so many frames")
      .range(1, 999);
  predict.flag("--draw", in.draw, "Also write the inputs with their poses, under drawn/");
  predict.option("--cutoff", in.cutoff, "Draw only keypoints that are more confident").range(0, 1);
  predict.allow_ranks();
  predict.allow_int8();
  predict.run([&in](const Common& common) {
    in.model.predict.int8 = common.int8();
    predict_all(in, common);
  });
}

const Registration registration(13, add_predict);

}  // namespace

fs::path PredictArguments::results(const fs::path& stem) const {
  fs::path file = out / stem;
  file += format == "coco" ? ".json" : format == "csv" ? ".csv" : "_dlc.csv";
  require_input(fs::weakly_canonical(boxes) != fs::weakly_canonical(file),
                "{}: would be overwritten by the results; choose another --out", boxes);
  return file;
}

std::vector<fs::path> short_names(const std::vector<fs::path>& files) {
  std::vector<fs::path> names(files.size());
  std::ranges::transform(files, names.begin(), plain_path);
  fs::path shared = names[0].parent_path();
  for (const fs::path& name : names) {
    while (!lies_under(name, shared)) shared = shared.parent_path();
  }
  for (fs::path& name : names) name = name.lexically_relative(shared);
  return names;
}

}  // namespace ppap::cli
