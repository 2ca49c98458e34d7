// The checks and repairs that every format goes through.
#include <algorithm>
#include <cmath>

#include "data/image.h"
#include "data/labels/labels.h"

namespace ppap::labels {
namespace {

void check_pictures(PoseSet& set, bool decode, FileNotes& notes, Findings& findings) {
  LooseFinder find;
  std::vector<fs::path> paths;
  paths.reserve(set.images.size());
  for (PoseImage& image : set.images) paths.push_back(image.path = find(image.path));
  if (paths.size() > 1 && std::ranges::none_of(paths, is_present)) {
    return notes.problem(
        fmt::format("all {} pictures are missing", paths.size()),
        fmt::format("the first was expected at {}; put them there", paths[0].string()));
  }
  const std::vector<ImageCheck> checks = check_images(paths, decode);
  for (size_t i = 0; i < paths.size(); ++i) {
    PoseImage& image = set.images[i];
    const auto& [problem, size] = checks[i];
    if (!problem.empty()) {
      findings.problems.push_back(problem);
    } else if (image.width == 0 || image.height == 0) {
      image.width = size.width;
      image.height = size.height;
      if (size.turned)
        notes.warn(image.name,
                   "has an EXIF rotation; labels are taken to be on the upright picture");
    } else if (image.width != size.width || image.height != size.height) {
      findings.problems.push_back(fmt::format(
          "{}: is {} x {}, but its labels say {} x {}; {}", image.path.string(), size.width,
          size.height, image.width, image.height,
          size.turned && image.width == size.height
              ? "pictures are turned upright by their EXIF tag, and these labels were made without "
                "it. Remove the tag: exiftool -Orientation= FILE"
              : "use the picture that was labelled, or correct the size"));
    }
  }
}

// Not NaN, nor one of the huge values that some tools write for a missing point.
bool is_position(double value) { return std::abs(value) < 1e9; }

// Points lie inside an animal's outline, so the box gets a margin, and a least size.
Box box_around(const Pose& pose) {
  const Box tight = bounds(pose);
  const double margin = 0.2 * tight.longer_side();
  const double width = std::max(tight.width + margin, 16.0),
               height = std::max(tight.height + margin, 16.0);
  return {tight.centre().x - width / 2, tight.centre().y - height / 2, width, height};
}

}  // namespace

std::vector<int> join_names(std::vector<std::string>& all, const std::vector<std::string>& names) {
  const Skeleton earlier{.names = all};
  std::vector<int> order;
  for (const std::string& name : names) {
    int index = earlier.find(name);
    if (index < 0 || std::ranges::contains(order, index)) {
      index = all.size();
      all.push_back(name);
    }
    require_input(all.size() <= kMaxKeypoints, "has more keypoints than the limit of {}",
                  kMaxKeypoints);
    order.push_back(index);
  }
  return order;
}

std::vector<std::string> numbered_names(size_t count) {
  require_input(count <= kMaxKeypoints, "has {} keypoints, over the limit of {}", count,
                kMaxKeypoints);
  std::vector<std::string> names(count);
  for (size_t k = 0; k < count; ++k) names[k] = fmt::format("point {}", k + 1);
  return names;
}

Keypoint label(std::optional<double> x, std::optional<double> y, double flag) {
  if (!x || !y || !is_position(*x) || !is_position(*y) || !(flag > 0) || (*x == -1 && *y == -1))
    return {};
  return {{*x, *y}, flag};
}

Box read_box(const json::Value& numbers) {
  const auto items = numbers.items();
  if (items.size() != 4) return {};
  const auto at = [&](int i) { return items[i].number().value_or(NAN); };
  return std::ranges::all_of(std::array{at(0), at(1), at(2), at(3)}, is_position)
             ? Box{at(0), at(1), at(2), at(3)}
             : Box{};
}

std::vector<IndexPair> read_pairs(const json::Value& list, const std::vector<int>& order,
                                  int base) {
  std::vector<IndexPair> pairs;
  for (const json::Value& item : list.items()) {
    std::vector<int> ends;
    for (const json::Value& end : item.items()) {
      const int64_t k = end.integer().value_or(-1);
      if (k >= base && k - base < std::ssize(order)) ends.push_back(order[k - base]);
    }
    if (ends.size() == 2 && ends[0] != ends[1]) pairs.push_back({ends[0], ends[1]});
  }
  return pairs;
}

void check_and_repair(PoseSet& set, ReadOptions::Pictures depth, FileNotes& notes,
                      Findings& findings) {
  if (depth != ReadOptions::Pictures::ignore) {
    check_pictures(set, depth == ReadOptions::Pictures::decode, notes, findings);
  }
  for (Instance& instance : set.instances) {
    const PoseImage& image = set.images[instance.image];
    const int labelled = count_labelled(instance.pose);
    if (instance.box.empty() && labelled > 0) {
      instance.box = box_around(instance.pose);
      if (!(instance.area > 0)) instance.area = instance.box.area();
      set.boxes_from_points = true;
      notes.warn(image.name, "an animal has no box, so one was put around its points");
    } else if (!(instance.area > 0) && !instance.box.empty()) {
      instance.area = instance.box.area();
      notes.warn(image.name, "an animal has no area, so OKS uses that of its box");
    }
    if (labelled == 0 || instance.crowd) {
      notes.warn(image.name,
                 "a crowd, or an animal without labelled points, is not trained on or predicted");
    }
    const auto is_outside = [&](const Keypoint& p) {
      return p.labelled() && (p.x < -1 || p.y < -1 || p.x > image.width || p.y > image.height);
    };
    const int outside = image.width > 0 ? std::ranges::count_if(instance.pose, is_outside) : 0;
    if (outside > 2 && outside == labelled) {
      notes.problem(image.name,
                    "all of an animal's points lie outside the picture; check that "
                    "this is the picture, at the size, that was labelled");
    } else if (outside > 0) {
      notes.warn(image.name, "an animal has points outside the picture, which are kept");
    }
  }
  if (set.usable().empty() && findings.problems.empty()) {
    notes.problem("labels", "no animal has a labelled keypoint; label some and export again");
  }
}

}  // namespace ppap::labels
