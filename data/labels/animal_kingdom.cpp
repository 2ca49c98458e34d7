// Animal Kingdom's original form: an array with one record for each animal.
#include <algorithm>

#include "data/labels/labels.h"

namespace ppap::labels {

PoseSet read_animal_kingdom(const json::Value& records, FileNotes& notes) {
  const auto names = text::split(
      "Head_Mid_Top Eye_Left Eye_Right Mouth_Front_Top Mouth_Back_Left Mouth_Back_Right "
      "Mouth_Front_Bottom Shoulder_Left Shoulder_Right Elbow_Left Elbow_Right Wrist_Left "
      "Wrist_Right Torso_Mid_Back Hip_Left Hip_Right Knee_Left Knee_Right Ankle_Left Ankle_Right "
      "Tail_Top_Back Tail_Mid_Back Tail_End_Back",
      " ");
  PoseSet set{
      .skeleton = skeleton_from_names({names.begin(), names.end()}),
      .categories = {{1, "Amphibian"}, {2, "Bird"}, {3, "Fish"}, {4, "Mammal"}, {5, "Reptile"}}};
  for (size_t i = 0; i < records.items().size(); ++i) {
    const json::Value& record = records.items()[i];
    const std::string place = fmt::format("record {}", i + 1);
    const auto joints = record["joints"].items(), flags = record["joints_vis"].items();
    const auto category =
        std::ranges::find(set.categories, record["animal_parent_class"].string(), &Category::name);
    if (joints.size() != names.size() || flags.size() != names.size() ||
        category == set.categories.end() || record["image"].string().empty()) {
      notes.problem(place, "needs an image, an animal_parent_class, and 23 joints and joints_vis");
      continue;
    }
    Instance instance{static_cast<int>(set.images.size()),
                      static_cast<int>(category - set.categories.begin())};
    instance.pose.resize(names.size());
    for (size_t k = 0; k < names.size(); ++k) {
      const auto xy = joints[k].items();
      if (xy.size() == 2)
        instance.pose[k] = label(xy[0].number(), xy[1].number(), flags[k].number().value_or(0));
    }
    // The rule by which the data set's authors made their COCO files.
    const Box tight = bounds(instance.pose);
    instance.box = {tight.x + 0.5, tight.y + 0.5, tight.width - 1, tight.height - 1};
    instance.area = instance.box.area();
    if (instance.box.empty()) {
      notes.warn(place, "the points span no box, so the record is left out, as in the COCO form");
      continue;
    }
    set.images.push_back({.id = instance.image, .name = portable_name(record["image"].string())});
    set.instances.push_back(std::move(instance));
  }
  return set;
}

}  // namespace ppap::labels
