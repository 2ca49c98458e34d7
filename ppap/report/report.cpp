#include "ppap/report/report.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/csv.h"
#include "data/draw.h"
#include "data/paint.h"
#include "data/text.h"
#include "ppap/pose/batches.h"
#include "ppap/report/html.h"

namespace ppap::report {
namespace {

constexpr int shown_cases = 6, case_size = 176, shown_maps = 32, map_size = 112;

std::string rate(double value) { return value < 0 ? "-" : fmt::format("{:.3f}", value); }
std::string pixels(double value) { return value >= 0 ? fmt::format("{:.1f}", value) : "-"; }

std::vector<Guess> guesses_of(const Prediction& prediction, const PoseSet& set) {
  const Instance& truth = set.instances[prediction.instance];
  std::vector<Guess> guesses;
  for (size_t k = 0; k < truth.pose.size(); ++k) {
    const Point gap = prediction.pose[k] - truth.pose[k];
    const double error = std::hypot(gap.x, gap.y);
    if (!truth.pose[k].labelled() || !std::isfinite(error)) continue;
    guesses.push_back(
        {prediction.pose[k].score, error, error / truth.box.longer_side() < kPckRadius});
  }
  return guesses;
}

/// Of the guesses that are more confident than a cut-off.
struct Tally {
  double right = 0, wrong = 0, error = 0;

  explicit Tally(const std::vector<Guess>& guesses, double cutoff = -INFINITY) {
    for (const Guess& guess : guesses) {
      if (!(guess.confidence > cutoff)) continue;
      (guess.right ? right : wrong) += 1;
      error += guess.error;
    }
  }
  double count() const { return right + wrong; }
  double pck() const { return count() > 0 ? right / count() : -1; }
  double mean_error() const { return count() > 0 ? error / count() : -1; }
};

/// Each of `columns` of a run's log over its epochs.
std::vector<html::Series> read_curves(const fs::path& log,
                                      const std::vector<std::string>& columns) {
  if (!fs::exists(log)) return {};
  const MappedFile file = map_file(log);
  std::vector<std::string> header;
  std::vector<html::Series> curves(columns.size());
  for (const std::string_view line : text::lines(file.bytes)) {
    const std::vector<std::string> cells = csv::cells(line);
    if (header.empty()) header = cells;
    const auto value = [&](const std::string& column) {
      const size_t i = std::ranges::find(header, column) - header.begin();
      return i < cells.size() ? text::number(cells[i]).value_or(NAN) : NAN;
    };
    for (size_t i = 0; i < columns.size(); ++i) {
      curves[i].name = columns[i];
      if (value(columns[i]) >= 0) curves[i].points.push_back({value("epoch"), value(columns[i])});
    }
  }
  return curves;
}

/// `map` [G, G] over a dimmed, grey `crop`: from nothing at its mean to yellow at its top.
Image heat_tile(Image crop, const std::vector<double>& map) {
  const int grid = std::lround(std::sqrt(map.size()));
  double mean = 0;
  for (const double value : map) mean += value / map.size();
  const double span = std::ranges::max(map) - mean;
  for (int y = 0; y < crop.height; ++y) {
    for (int x = 0; x < crop.width; ++x) {
      uint8_t* pixel = crop.at(x, y);
      const double grey = 0.2 * (pixel[0] + pixel[1] + pixel[2]);
      const double above = map[y * grid / crop.height * grid + x * grid / crop.width] - mean;
      const double heat = above > 0 ? above / span : 0;
      paint_pixel(pixel, mix({grey, grey, grey}, {255, 230 * heat * heat, 30}, 0.8 * heat));
    }
  }
  return crop;
}

class Report {
 public:
  Report(const PoseSet& set, const std::vector<Subject>& subjects)
      : set_(set), subjects_(subjects), first_(subjects[0].evaluation) {
    for (size_t i = 0; i < first_.predictions.size(); ++i) {
      const Prediction& prediction = first_.predictions[i];
      const double error = Tally(guesses_of(prediction, set)).mean_error();
      ranked_.emplace_back(error / set.instances[prediction.instance].box.longer_side(), i);
    }
    std::ranges::sort(ranked_, std::greater{});
  }

  std::string body() const {
    const int count = ranked_.size(), shown = std::min(count, shown_cases);
    if (count == 0) return curves() + "<p>There are no validation labels to score.</p>";
    return summary() + curves() + keypoints() + species() + cutoffs() +
           html::section(
               "Worst cases",
               "By mean error over the size of the box. Red lines lead to the labels. "
               "Left keypoints are green and right ones orange. Check these labels first.",
               cases(0, shown)) +
           html::section("Typical cases", "From the middle of the same ranking.",
                         cases((count - shown) / 2, shown)) +
           score_maps(first_.predictions[ranked_[count / 2].second]);
  }

 private:
  /// "A: ", "B: " and so on, if there is more than one model.
  std::string tag(const Subject& subject) const {
    if (subjects_.size() == 1) return "";
    return fmt::format("{}: ", static_cast<char>('A' + (&subject - subjects_.data())));
  }

  std::string summary() const {
    std::vector<html::Row> rows{{"Model", "AP", "AP50", "AP75", "AR", "PCK", "Error, pixels"}};
    const auto add = [&](const std::string& name, const Scores& scores) {
      rows.push_back({name, rate(scores.ap), rate(scores.ap50), rate(scores.ap75), rate(scores.ar),
                      rate(scores.pck), pixels(scores.pixel_error)});
    };
    for (const Subject& subject : subjects_) {
      add(tag(subject) + subject.file.string(), subject.evaluation.scores);
      if (subject.without_boxes) add(tag(subject) + "without boxes", *subject.without_boxes);
    }
    std::string note =
        fmt::format("On {} animals of the split '{}', from their boxes. PCK is the {}.",
                    first_.scores.instances, set_.name, kPckDefinition);
    if (!first_.scores.sigmas_known)
      note += fmt::format(" The labels give no OKS sigmas, so AP uses {}.", kDefaultSigma);
    return html::section("Scores", note, html::table(rows));
  }

  std::string curves() const {
    const auto chart = [&](const std::vector<std::string>& columns, bool logarithmic) {
      std::vector<html::Series> lines;
      for (const Subject& subject : subjects_) {
        for (html::Series& line : read_curves(subject.file.parent_path() / "log.csv", columns)) {
          lines.push_back({tag(subject) + line.name, std::move(line.points)});
        }
      }
      return html::chart("epoch", std::move(lines), logarithmic);
    };
    const std::string charts =
        chart({"loss", "pred", "spatial"}, true) + chart({"AP", "PCK"}, false);
    if (charts.empty()) return "";
    return html::section("Training",
                         "The loss with its heatmap terms, and validation accuracy. The recipe key "
                         "validate_every sets how often accuracy is measured.",
                         html::flow(charts));
  }

  std::string keypoints() const {
    std::vector<html::Row> rows{{"Keypoint", "Labelled"}};
    for (const Scores::Part& part : first_.scores.keypoints) {
      rows.push_back({part.name, std::to_string(part.labelled)});
    }
    double largest = 1e-9;
    for (const Subject& subject : subjects_) {
      for (const Scores::Part& part : subject.evaluation.scores.keypoints) {
        largest = std::max(largest, part.pixel_error);
      }
    }
    for (const Subject& subject : subjects_) {
      auto row = rows.begin();
      row->insert(row->end(), {tag(subject) + "Error, pixels", tag(subject) + "PCK"});
      for (const Scores::Part& part : subject.evaluation.scores.keypoints) {
        ++row;
        row->insert(row->end(),
                    {{pixels(part.pixel_error), part.pixel_error / largest}, rate(part.pck)});
      }
    }
    return html::section("Keypoints", "The mean distance from the label, in the picture's pixels.",
                         html::table(rows));
  }

  std::string species() const {
    if (first_.scores.species.size() < 2) return "";
    std::vector<html::Row> rows{{"Species", "Animals"}};
    for (const Scores::Species& kind : first_.scores.species) {
      rows.push_back({kind.name, std::to_string(kind.instances)});
    }
    for (const Subject& subject : subjects_) {
      auto row = rows.begin();
      row->insert(row->end(), {tag(subject) + "AP", tag(subject) + "PCK"});
      for (const Scores::Species& kind : subject.evaluation.scores.species) {
        ++row;
        row->insert(row->end(), {{rate(kind.ap), kind.ap}, rate(kind.pck)});
      }
    }
    return html::section("Species", "AP is the mean of these.", html::table(rows));
  }

  std::string cutoffs() const {
    std::string tables, note;
    for (const Subject& subject : subjects_) {
      std::vector<Guess> guesses;
      for (const Prediction& prediction : subject.evaluation.predictions) {
        for (const Guess& guess : guesses_of(prediction, set_)) guesses.push_back(guess);
      }
      const double suggested = suggest_cutoff(guesses),
                   total = std::max(1.0, Tally(guesses).count());
      note += fmt::format("{}Suggested cut-off {:.2f}. ", tag(subject), suggested);
      std::vector<html::Row> rows{{tag(subject) + "Cut-off", "Kept", "Right", "Error, pixels"}};
      for (const double cutoff : std::set{0.0, 0.2, 0.4, 0.6, 0.8, suggested}) {
        const Tally kept(guesses, cutoff);
        rows.push_back({fmt::format("{:.2f}{}", cutoff, cutoff == suggested ? " suggested" : ""),
                        {rate(kept.count() / total), kept.count() / total},
                        rate(kept.pck()),
                        pixels(kept.mean_error())});
      }
      tables += html::table(rows);
    }
    return html::section(
        "Confidence",
        note +
            "It is the highest that keeps 95% of the keypoints that PCK counts as right. "
            "Use it as pcutoff in an analysis, or as predict's --cutoff.",
        html::flow(tables));
  }

  std::string cases(int first, int count) const {
    std::vector<std::string> figures(count);
    parallel_for(count, [&](int64_t i) {
      const int index = ranked_[first + i].second;
      const Instance& truth = set_.instances[first_.predictions[index].instance];
      const PoseImage& source = set_.images[truth.image];
      const Image picture = read_image(source.path);
      for (const Subject& subject : subjects_) {
        const Prediction& found = subject.evaluation.predictions[index];
        const double error = Tally(guesses_of(found, set_)).mean_error();
        Pose shown = found.pose;
        for (size_t k = 0; k < shown.size(); ++k) shown[k].score = truth.pose[k].score;
        const int size = subjects_.size() == 1 ? 2 * case_size : case_size;
        figures[i] +=
            html::figure(pose_tile(picture, found.box, shown, set_.skeleton, 0, size, truth.pose),
                         fmt::format("{}{} pixels\n{}", tag(subject), pixels(error), source.name));
      }
    });
    return html::flow(text::join(figures, "", html::flow));
  }

  std::string score_maps(const Prediction& typical) const {
    const pose::Predictor& predictor = subjects_[0].predictor;
    const Frame frame = predictor.crop().frame(typical.box);
    const Image crop = predictor.crop().crop(read_image(set_.images[typical.image].path), frame);
    const Tensor maps = predictor.score_maps(pose::stack_crops({crop}));
    if (!maps) return "";
    const std::vector<float> values = maps.values();
    const Pose labels = predictor.crop().to_crop(frame)(set_.instances[typical.instance].pose);
    const Image small = resize(crop, map_size, map_size);
    const int keypoints = labels.size();
    std::string figures;
    for (int k = 0; k < std::min(keypoints, shown_maps); ++k) {
      std::vector<double> map(values.size() / keypoints);
      for (size_t cell = 0; cell < map.size(); ++cell) map[cell] = values[cell * keypoints + k];
      Image tile = heat_tile(small, map);
      const Point at = 1.0 * map_size / crop.width * labels[k];
      if (labels[k].labelled()) paint(tile, {at, at, 3, 3}, Colour{0, 230, 255});
      figures += html::figure(tile, set_.skeleton.prompts[k]);
    }
    return html::section("Prompt score maps",
                         tag(subjects_[0]) +
                             "Where the picture's features are most like each keypoint's prompt, "
                             "on a typical case. The dot is the label.",
                         html::flow(figures));
  }

  const PoseSet& set_;
  const std::vector<Subject>& subjects_;
  const pose::Predictor::Evaluation& first_;
  std::vector<std::pair<double, int>> ranked_;  // relative error and prediction, the worst first
};

}  // namespace

double suggest_cutoff(const std::vector<Guess>& guesses) {
  const double right = Tally(guesses).right;
  int hundredths = 0;
  while (hundredths < 99 && right > 0 &&
         Tally(guesses, (hundredths + 1) / 100.0).right >= 0.95 * right) {
    ++hundredths;
  }
  return hundredths / 100.0;
}

void write_report(const fs::path& path, const PoseSet& set, const std::vector<Subject>& subjects) {
  write_file(path, html::page("Pose report", Report(set, subjects).body()));
}

}  // namespace ppap::report
