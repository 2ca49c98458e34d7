#include "data/metrics.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace ppap {
namespace {

constexpr int kThresholds = 10, kRecallSteps = 100, kMaxDetections = 20;

struct AreaRange {
  double low, high;
  bool holds(double area) const { return area >= low && area <= high; }
};
constexpr AreaRange kAnyArea{0, 1e10}, kMediumArea{32 * 32, 96 * 96}, kLargeArea{96 * 96, 1e10};

// One keypoint's term of OKS. A prediction that is not a number scores 0.
double similarity(Point gap, double sigma, double area) {
  const double exponent = dot(gap, gap) / (4 * sigma * sigma) / (area + DBL_EPSILON) / 2;
  return std::isnan(exponent) ? 0 : std::exp(-exponent);
}

// Against an instance without labels, distances are to its box, grown by its size each way.
double oks(const Instance& truth, const Pose& pose, const std::vector<double>& sigmas) {
  const int labelled = count_labelled(truth.pose);
  const Box& box = truth.box;
  const auto beyond = [](double value, double start, double size) {
    return std::max(0.0, start - size - value) + std::max(0.0, value - (start + 2 * size));
  };
  double total = 0;
  for (size_t k = 0; k < pose.size(); ++k) {
    if (labelled > 0 && !truth.pose[k].labelled()) continue;
    const Point gap = labelled > 0 ? pose[k] - truth.pose[k]
                                   : Point{beyond(pose[k].x, box.x, box.width),
                                           beyond(pose[k].y, box.y, box.height)};
    total += similarity(gap, sigmas[k], truth.area);
  }
  return total / (labelled > 0 ? labelled : pose.size());
}

// pycocotools takes a result's own box if it has one, and otherwise the extent of all its points.
double area_of(const Prediction& prediction) {
  if (prediction.instance < 0 && !prediction.box.empty()) return prediction.box.area();
  Pose all = prediction.pose;
  for (Keypoint& point : all) point.score = 1;
  return bounds(all).area();
}

// The instances and predictions of one species in one picture.
struct Group {
  std::vector<const Instance*> truths;
  std::vector<const Prediction*> detections;  // by falling score
  std::vector<double> similarities;           // [detections, truths]
  double similarity(size_t d, size_t t) const { return similarities[d * truths.size() + t]; }
};

// For each species, its groups in the order of their image ids.
std::vector<std::map<int64_t, Group>> make_groups(const PoseSet& set,
                                                  const std::vector<Prediction>& predictions) {
  std::vector<std::map<int64_t, Group>> species(set.categories.size());
  for (const Instance& instance : set.instances) {
    species[instance.category][set.images[instance.image].id].truths.push_back(&instance);
  }
  for (const Prediction& prediction : predictions) {
    require(std::ssize(prediction.pose) == set.skeleton.size(),
            "score: a pose has {} of {} keypoints", prediction.pose.size(), set.skeleton.size());
    if (prediction.suppressed) continue;
    species[prediction.category][set.images[prediction.image].id].detections.push_back(&prediction);
  }
  for (size_t category = 0; category < species.size(); ++category) {
    for (auto& [id, group] : species[category]) {
      std::ranges::stable_sort(group.detections, std::greater(), &Prediction::score);
      group.detections.resize(std::min<size_t>(group.detections.size(), kMaxDetections));
      for (const Prediction* detection : group.detections) {
        for (const Instance* truth : group.truths) {
          group.similarities.push_back(oks(*truth, detection->pose, set.sigmas(category)));
        }
      }
    }
  }
  return species;
}

enum class Outcome : uint8_t { wrong, right, ignored };

struct Judged {
  double score;
  std::array<Outcome, kThresholds> outcomes;
};

// Appends the outcomes of a group's detections, and returns how many instances count.
int judge(const Group& group, AreaRange range, std::vector<Judged>& judged) {
  const int count = group.truths.size();
  std::vector<bool> ignored(count);
  for (int t = 0; t < count; ++t) {
    const Instance& truth = *group.truths[t];
    ignored[t] = truth.crowd || count_labelled(truth.pose) == 0 || !range.holds(truth.area);
  }
  std::vector<std::array<bool, kThresholds>> taken(count);
  for (size_t d = 0; d < group.detections.size(); ++d) {
    Judged& result = judged.emplace_back(Judged{group.detections[d]->score});
    const Outcome unmatched =
        range.holds(area_of(*group.detections[d])) ? Outcome::wrong : Outcome::ignored;
    for (int level = 0; level < kThresholds; ++level) {
      double best = 0.5 + level * ((0.95 - 0.5) / 9);
      int match = -1;
      for (const bool second_choice : {false, true}) {
        for (int t = 0; t < count; ++t) {
          if (ignored[t] != second_choice || taken[t][level] || group.similarity(d, t) < best)
            continue;
          best = group.similarity(d, t);
          match = t;
        }
        if (match >= 0) break;
      }
      if (match >= 0) taken[match][level] = !group.truths[match]->crowd;
      result.outcomes[level] = match < 0        ? unmatched
                               : ignored[match] ? Outcome::ignored
                                                : Outcome::right;
    }
  }
  return std::ranges::count(ignored, false);
}

struct Mean {
  double total = 0;
  int count = 0;
  void add(double value) {
    total += value;
    ++count;
  }
  void add(const Mean& other) {
    if (other.count > 0) add(other.value());
  }
  double value() const { return count > 0 ? total / count : -1; }
};

// One species' precision and recall. All are empty if none of its instances counts.
struct Curves {
  Mean ap, ap50, ap75, ar;
};

Curves accumulate(const std::map<int64_t, Group>& groups, AreaRange range) {
  std::vector<Judged> judged;
  int truths = 0;
  for (const auto& [id, group] : groups) truths += judge(group, range, judged);
  std::ranges::stable_sort(judged, std::greater(), &Judged::score);
  Curves curves;
  for (int level = 0; level < kThresholds && truths > 0; ++level) {
    std::vector<double> precisions;  // at each right detection, which is where recall rises
    double seen = 0;
    for (const Judged& detection : judged) {
      seen += detection.outcomes[level] != Outcome::ignored;
      if (detection.outcomes[level] == Outcome::right)
        precisions.push_back((precisions.size() + 1) / seen);
    }
    for (int i = std::ssize(precisions) - 2; i >= 0; --i)
      precisions[i] = std::max(precisions[i], precisions[i + 1]);
    Mean precision;
    size_t at = 0;
    for (int step = 0; step <= kRecallSteps; ++step) {
      while (at < precisions.size() && (at + 1.0) / truths < step * 0.01) ++at;
      precision.add(at < precisions.size() ? precisions[at] : 0);
    }
    curves.ap.add(precision);
    if (level == 0) curves.ap50.add(precision);
    if (level == 5) curves.ap75.add(precision);
    curves.ar.add(static_cast<double>(precisions.size()) / truths);
  }
  return curves;
}

// Gives free instances to the detections that name none: first as AP50 would, then the rest.
void pair_up(const Group& group, const Instance* first, std::vector<const Pose*>& poses) {
  std::vector<bool> used(group.detections.size());
  for (const double least : {0.5, 0.0}) {
    for (size_t d = 0; d < used.size(); ++d) {
      const Instance* match = nullptr;
      double best = least;
      for (size_t t = 0; t < group.truths.size() && !used[d] && group.detections[d]->instance < 0;
           ++t) {
        const Instance* truth = group.truths[t];
        if (poses[truth - first] || truth->crowd || count_labelled(truth->pose) == 0) continue;
        if (group.similarity(d, t) < best) continue;
        best = group.similarity(d, t);
        match = truth;
      }
      if (!match) continue;
      poses[match - first] = &group.detections[d]->pose;
      used[d] = true;
    }
  }
}

double mean_over_keypoints(const std::vector<Mean>& rates) {
  Mean mean;
  for (const Mean& rate : rates) mean.add(rate);
  return mean.value();
}

}  // namespace

void suppress_duplicates(std::vector<Prediction>& predictions, const Skeleton& skeleton,
                         double padding) {
  std::map<int, std::vector<Prediction*>> pictures;
  for (Prediction& prediction : predictions) pictures[prediction.image].push_back(&prediction);
  const auto frame_area = [&](const Prediction* p) {
    return std::pow(padding * p->box.longer_side(), 2);
  };
  for (auto& [image, ranked] : pictures) {
    std::ranges::stable_sort(ranked, std::greater(), &Prediction::score);
    for (size_t i = 0; i < ranked.size(); ++i) {
      for (size_t j = i + 1; j < ranked.size() && !ranked[i]->suppressed; ++j) {
        const double area = (frame_area(ranked[i]) + frame_area(ranked[j])) / 2;
        Mean overlap;
        for (int k = 0; k < skeleton.size(); ++k) {
          overlap.add(
              similarity(ranked[i]->pose[k] - ranked[j]->pose[k], skeleton.sigmas[k], area));
        }
        if (overlap.value() > 0.9) ranked[j]->suppressed = true;
      }
    }
  }
}

Scores score_predictions(const PoseSet& truth, const std::vector<Prediction>& predictions) {
  const auto groups = make_groups(truth, predictions);
  std::vector<const Pose*> poses(truth.instances.size());
  for (const Prediction& prediction : predictions) {
    if (prediction.instance >= 0) poses[prediction.instance] = &prediction.pose;
  }

  const int count = truth.skeleton.size();
  Scores scores{.sigmas_known = truth.skeleton.sigmas_known};
  Mean ap, ap50, ap75, ap_medium, ap_large, ar, pooled, pixel_error;
  std::vector<Mean> hits(count), errors(count);
  for (size_t category = 0; category < groups.size(); ++category) {
    Scores::Species species{truth.categories[category].name};
    std::vector<Mean> species_hits(count);
    for (const auto& [id, group] : groups[category]) {
      pair_up(group, truth.instances.data(), poses);
      for (const Instance* instance : group.truths) {
        if (instance->crowd || count_labelled(instance->pose) == 0) continue;
        ++species.instances;
        const Pose* pose = poses[instance - truth.instances.data()];
        for (int k = 0; k < count; ++k) {
          if (!instance->pose[k].labelled()) continue;
          const Point gap = pose ? (*pose)[k] - instance->pose[k] : Point{NAN, NAN};
          const double distance = std::sqrt(dot(gap, gap));
          const bool hit = distance / instance->box.longer_side() < kPckRadius;
          for (Mean* rate : {&hits[k], &species_hits[k], &pooled}) rate->add(hit);
          if (!std::isfinite(distance)) continue;
          errors[k].add(distance);
          pixel_error.add(distance);
        }
      }
    }
    if (species.instances == 0) continue;
    const Curves curves = accumulate(groups[category], kAnyArea);
    ap.add(curves.ap);
    ap50.add(curves.ap50);
    ap75.add(curves.ap75);
    ar.add(curves.ar);
    ap_medium.add(accumulate(groups[category], kMediumArea).ap);
    ap_large.add(accumulate(groups[category], kLargeArea).ap);
    species.ap = curves.ap.value();
    species.pck = mean_over_keypoints(species_hits);
    scores.instances += species.instances;
    scores.species.push_back(species);
  }
  scores.ap = ap.value();
  scores.ap50 = ap50.value();
  scores.ap75 = ap75.value();
  scores.ap_medium = ap_medium.value();
  scores.ap_large = ap_large.value();
  scores.ar = ar.value();
  scores.pck = mean_over_keypoints(hits);
  scores.pck_pooled = pooled.value();
  scores.pixel_error = pixel_error.value();
  for (int k = 0; k < count; ++k) {
    scores.keypoints.push_back({truth.skeleton.names[k], hits[k].count, truth.skeleton.sigmas[k],
                                hits[k].value(), errors[k].value()});
  }
  return scores;
}

}  // namespace ppap
