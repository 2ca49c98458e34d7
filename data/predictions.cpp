#include "data/predictions.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "data/boxes.h"
#include "data/csv.h"
#include "data/image.h"
#include "data/labels/labels.h"

namespace ppap {
namespace {

std::vector<std::vector<const Pose*>> poses_by_picture(const PoseSet& set,
                                                       const std::vector<Prediction>& predictions) {
  std::vector<std::vector<const Pose*>> poses(set.images.size());
  for (const Prediction& prediction : predictions) {
    if (!prediction.suppressed) poses[prediction.image].push_back(&prediction.pose);
  }
  return poses;
}

template <class Item>
std::unordered_map<int64_t, int> index_by_id(const std::vector<Item>& items) {
  std::unordered_map<int64_t, int> indices;
  for (size_t i = 0; i < items.size(); ++i) indices.emplace(items[i].id, i);
  return indices;
}

// Finds the picture that a file of boxes means.
class PictureIndex {
 public:
  explicit PictureIndex(const std::vector<PoseImage>& images) : images_(images) {
    for (size_t i = 0; i < images.size(); ++i) {
      by_name_.emplace(text::folded(images[i].path.filename().string()), i);
      const auto number = text::number(images[i].path.stem().string());
      if (number && std::isfinite(*number)) by_number_.emplace(*number, i);
    }
  }

  int by_number(int64_t id) const {
    return by_number_.count(id) == 1 ? by_number_.find(id)->second : -1;
  }

  // If the file names folders, the picture must lie in them, as far as it was given with any.
  int by_name(const std::string& name) const {
    const std::string wanted = "/" + text::folded(name);
    const auto [first, last] = by_name_.equal_range(wanted.substr(wanted.rfind('/') + 1));
    std::vector<int> found;
    for (auto entry = first; entry != last; ++entry) {
      const PoseImage& image = images_[entry->second];
      const std::string full = text::folded(fs::absolute(image.path).lexically_normal().string());
      if (full.ends_with(wanted) || wanted.ends_with("/" + text::folded(image.name)))
        found.push_back(entry->second);
    }
    require_input(found.size() < 2,
                  "several of the pictures are named {}; give one folder at a time", name);
    return found.empty() ? -1 : found[0];
  }

 private:
  const std::vector<PoseImage>& images_;
  std::multimap<std::string, int> by_name_;
  std::multimap<double, int> by_number_;
};

}  // namespace

Prediction prediction_for(const PoseSet& set, int instance, Pose pose) {
  double total = 0;
  int count = 0;
  for (const Keypoint& point : pose) {
    if (!(point.score > 0.2)) continue;
    total += point.score;
    ++count;
  }
  const Instance& source = set.instances[instance];
  return {source.image,           source.category, std::move(pose), count ? total / count : 0,
          set.crop_box(instance), instance};
}

PoseSet whole_pictures(const std::vector<fs::path>& pictures, const Skeleton& skeleton,
                       Findings& findings) {
  PoseSet set{.skeleton = skeleton, .categories = {Category{}}};
  const std::vector<ImageCheck> checks = check_images(pictures, false);
  for (size_t i = 0; i < pictures.size(); ++i) {
    const auto& [problem, size] = checks[i];
    if (!problem.empty()) {
      findings.problems.push_back(problem);
      continue;
    }
    const Box box{0, 0, static_cast<double>(size.width), static_cast<double>(size.height)};
    set.instances.push_back(
        {static_cast<int>(set.images.size()), 0, box, box.area(), Pose(skeleton.size())});
    set.images.push_back({static_cast<int64_t>(i + 1), pictures[i].lexically_normal(), pictures[i],
                          size.width, size.height});
  }
  return set;
}

PoseSet boxed_pictures(const std::vector<fs::path>& pictures, const fs::path& boxes,
                       const Skeleton& skeleton, Findings& findings) {
  const std::vector<BoxEntry> entries = read_boxes(boxes);
  PoseSet set = whole_pictures(pictures, skeleton, findings);
  set.instances.clear();
  set.categories.clear();
  const PictureIndex index(set.images);
  FileNotes notes(boxes.string(), findings);
  std::unordered_map<int64_t, int> categories;
  std::vector<bool> has_box(set.images.size());
  for (const auto& [place, name, video, animal, id, frame, category_id, box] : entries) {
    const int image = !name.empty() ? index.by_name(name) : id ? index.by_number(*id) : -1;
    if (image < 0) continue;
    if (box.empty()) {
      notes.warn(place, "has no bbox of [x, y, width, height], and is left out");
      continue;
    }
    const auto [category, is_new] = categories.emplace(category_id, set.categories.size());
    if (is_new) set.categories.push_back({category_id});
    if (id) set.images[image].id = *id;
    has_box[image] = true;
    set.instances.push_back({image, category->second, box, box.area(), Pose(skeleton.size())});
  }
  require_input(
      !set.instances.empty(),
      "{}: has no box for any of these pictures. Each needs an image or file_name, or else an "
      "image_id, that is a picture's name",
      boxes.string());
  for (size_t i = 0; i < has_box.size(); ++i) {
    if (!has_box[i]) notes.warn(set.images[i].name, "has no box, so it gets no pose");
  }
  std::ranges::stable_sort(set.instances, {}, &Instance::image);
  return set;
}

std::vector<Prediction> read_coco_results(const fs::path& path, const PoseSet& truth) {
  const json::Document root = json::read(path);
  require_input(root.is_array() || root["annotations"].is_array(),
                "{}: is not a list of COCO keypoint results", path.string());
  const auto items = root.is_array() ? root.items() : root["annotations"].items();
  const auto images = index_by_id(truth.images), categories = index_by_id(truth.categories);
  std::vector<Prediction> predictions(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    const json::Value& item = items[i];
    const auto lookup = [&](const std::unordered_map<int64_t, int>& indices, const char* key) {
      const auto id = item[key].integer();
      const auto found = id ? indices.find(*id) : indices.end();
      if (found != indices.end()) return found->second;
      reject(
          "{}: result {}: its {} ({}) is not in the ground truth; check that the two files belong "
          "together",
          path.string(), i + 1, key, id ? std::to_string(*id) : "none");
    };
    Prediction& prediction = predictions[i];
    prediction = {.image = lookup(images, "image_id"),
                  .category = lookup(categories, "category_id"),
                  .pose = Pose(truth.skeleton.size()),
                  .score = item["score"].number().value_or(root.is_array() ? NAN : 1),
                  .box = labels::read_box(item["bbox"])};
    require_input(!std::isnan(prediction.score), "{}: result {}: needs a number as its score",
                  path.native(), i + 1);
    const std::vector<int>& order = truth.categories[prediction.category].file_order;
    const size_t count = order.empty() ? prediction.pose.size() : order.size();
    const auto values = item["keypoints"].items();
    require_input(values.size() == 3 * count,
                  "{}: result {}: has {} keypoint values, but {} keypoints need {}", path.native(),
                  i + 1, values.size(), count, 3 * count);
    for (size_t k = 0; k < count; ++k) {
      const auto at = [&](int c) {
        const json::Value& value = values[3 * k + c];
        require_input(value.number() || value.is_null(),
                      "{}: result {}: keypoint {} is not made of numbers", path.native(), i + 1,
                      k + 1);
        return value.number().value_or(NAN);
      };
      if (const int to = order.empty() ? k : order[k]; to >= 0)
        prediction.pose[to] = {{at(0), at(1)}, at(2)};
    }
  }
  return predictions;
}

// There is no "bbox": pycocotools would take the areas for APM and APL from it.
void write_coco_results(const fs::path& path, const PoseSet& set,
                        const std::vector<Prediction>& predictions) {
  std::vector<std::string> rows;
  for (const Prediction& prediction : predictions) {
    if (prediction.suppressed) continue;
    const Category& category = set.categories[prediction.category];
    Pose pose = category.file_order.empty() ? prediction.pose : Pose();
    for (const int k : category.file_order) pose.push_back(k < 0 ? Keypoint{} : prediction.pose[k]);
    const PoseImage& image = set.images[prediction.image];
    rows.push_back(fmt::format(
        R"({{"image_id": {}, "file_name": {}, "category_id": {}, "score": {}, "keypoints": {}}})",
        image.id, json::spell(image.name), category.id, json::spell(prediction.score),
        json::spell(flatten(pose))));
  }
  write_file(path, "[" + text::join(rows, ",\n") + "]\n");
}

void write_tidy_csv(const fs::path& path, const PoseSet& set,
                    const std::vector<Prediction>& predictions) {
  std::string rows = "image,animal,keypoint,x,y,confidence\n";
  const auto poses = poses_by_picture(set, predictions);
  for (size_t i = 0; i < poses.size(); ++i) {
    for (size_t animal = 0; animal < poses[i].size(); ++animal) {
      for (int k = 0; k < set.skeleton.size(); ++k) {
        rows += fmt::format("{},{},{}{}\n", csv::cell(set.images[i].name), animal + 1,
                            csv::cell(set.skeleton.names[k]), csv::point(poses[i][animal], k));
      }
    }
  }
  write_file(path, rows);
}

void write_dlc_csv(const fs::path& path, const PoseSet& set,
                   const std::vector<Prediction>& predictions) {
  const auto poses = poses_by_picture(set, predictions);
  std::vector<std::string> animals{"1"};
  for (const auto& picture : poses) {
    while (animals.size() < picture.size()) animals.push_back(std::to_string(animals.size() + 1));
  }
  std::string rows = csv::dlc_header(set.skeleton, animals);
  for (size_t i = 0; i < poses.size(); ++i) {
    rows += csv::cell(set.images[i].name);
    for (size_t animal = 0; animal < animals.size(); ++animal) {
      const Pose* pose = animal < poses[i].size() ? poses[i][animal] : nullptr;
      for (int k = 0; k < set.skeleton.size(); ++k) rows += csv::point(pose, k);
    }
    rows += '\n';
  }
  write_file(path, rows);
}

}  // namespace ppap
