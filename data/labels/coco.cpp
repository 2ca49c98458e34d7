// COCO keypoints, as COCO, mmpose, AP-10K, Animal Kingdom, CVAT and Roboflow lay them out.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "data/labels/labels.h"

namespace ppap::labels {
namespace {

std::string describe(std::string_view kind, size_t position, const json::Value& item) {
  const auto id = item["id"].integer();
  return id ? fmt::format("{} id {}", kind, *id) : fmt::format("{} number {}", kind, position + 1);
}

// COCO's edges count from 1, but some files' count from 0.
int edge_base(const json::Value& edges) {
  for (const json::Value& edge : edges.items()) {
    for (const json::Value& end : edge.items()) {
      if (end.integer() == 0) return 0;
    }
  }
  return 1;
}

class CocoReader {
 public:
  CocoReader(const json::Value& root, FileNotes& notes) : root_(root), notes_(notes) {}

  PoseSet read() {
    require_input(root_["images"].is_array() && root_["annotations"].is_array(),
                  "is not a COCO label file, which is an object with the lists \"images\" and "
                  "\"annotations\"{}",
                  root_.is_array() ? "; this looks like a file of results" : "");
    require_input(!root_["annotations"].items().empty(),
                  "lists {} pictures but has no annotations. Export again with the keypoints; CVAT "
                  "writes only shapes of the skeleton type to this format",
                  root_["images"].items().size());
    read_categories();
    read_images();
    const auto annotations = root_["annotations"].items();
    set_.instances.reserve(annotations.size());
    for (size_t i = 0; i < annotations.size(); ++i) read_annotation(i, annotations[i]);
    return std::move(set_);
  }

 private:
  // The skeleton is the union of the categories' keypoints.
  void read_categories() {
    const auto items = root_["categories"].items();
    std::vector<std::string> all;
    for (size_t i = 0; i < items.size(); ++i) {
      std::vector<std::string> names;
      for (const json::Value& name : items[i]["keypoints"].items()) {
        const auto number =
            name.is_null() || !name.string().empty() ? std::nullopt : name.integer();
        names.push_back(number ? std::to_string(*number)
                               : text::composed(text::trimmed(name.string())));
      }
      const int64_t id = items[i]["id"].integer().value_or(i + 1);
      const std::string name(text::trimmed(items[i]["name"].string()));
      set_.categories.push_back(
          {id, name.empty() ? fmt::format("category {}", id) : name, {}, join_names(all, names)});
      if (!categories_.emplace(id, i).second) {
        notes_.problem(describe("category", i, items[i]), "the id is used twice; renumber one");
      }
    }

    if (all.empty()) {
      for (const json::Value& item : root_["annotations"].items()) {
        if (all.empty()) all = numbered_names(item["keypoints"].items().size() / 3);
      }
      require_input(!all.empty(), "has boxes or masks but no keypoints; export as COCO Keypoints");
      notes_.warn("categories", "no keypoint has a name; give names in a skeleton file");
    }
    set_.skeleton = skeleton_from_names(all);
    for (size_t i = 0; i < items.size(); ++i) read_details(i, items[i]);
    set_.skeleton.validate();
  }

  void read_details(size_t index, const json::Value& item) {
    Category& category = set_.categories[index];
    Skeleton& skeleton = set_.skeleton;
    const std::vector<int>& order = category.file_order;
    if (skeleton.edges.empty())
      skeleton.edges = read_pairs(item["skeleton"], order, edge_base(item["skeleton"]));
    if (auto pairs = read_pairs(item["flip_pairs"], order, 0); !pairs.empty()) {
      skeleton.flip_pairs = std::move(pairs);
      skeleton.mirror = true;
    }
    const auto sigmas = item["sigmas"].items();
    if (sigmas.empty()) return;
    const auto is_positive = [](const json::Value& sigma) { return sigma.number() > 0; };
    if (sigmas.size() != (order.empty() ? skeleton.size() : order.size()) ||
        !std::ranges::all_of(sigmas, is_positive)) {
      return notes_.problem(
          describe("category", index, item),
          fmt::format("has {} sigmas for {} keypoints; give a positive one for each", sigmas.size(),
                      order.size()));
    }
    category.sigmas = skeleton.sigmas;
    for (size_t k = 0; k < sigmas.size(); ++k) {
      category.sigmas[order.empty() ? k : order[k]] = sigmas[k].number().value_or(0);
    }
    if (!std::exchange(sigmas_read_, true)) skeleton.sigmas = category.sigmas;
    skeleton.sigmas_known = true;
  }

  void read_images() {
    const auto items = root_["images"].items();
    set_.images.reserve(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      const json::Value& item = items[i];
      const auto id = item["id"].integer();
      const auto side = [&](const char* key) {
        return static_cast<int>(std::clamp<int64_t>(item[key].integer().value_or(0), 0, INT32_MAX));
      };
      if (!id) {
        notes_.problem(describe("image", i, item), "needs a whole number as its id");
      } else if (!images_.emplace(*id, set_.images.size()).second) {
        notes_.problem(describe("image", i, item),
                       "the id is used twice, so its labels are ambiguous; renumber one");
      } else {
        set_.images.push_back(
            {*id, portable_name(item["file_name"].string()), {}, side("width"), side("height")});
      }
    }
  }

  void read_annotation(size_t position, const json::Value& item) {
    const auto place = [&] { return describe("annotation", position, item); };
    const auto lookup = [&](const std::unordered_map<int64_t, int>& indices, const char* key) {
      const auto id = item[key].integer();
      const auto found = id ? indices.find(*id) : indices.end();
      if (found != indices.end()) return found->second;
      notes_.problem(
          place(), id ? fmt::format("its {} {} is not in the file; add it or remove the annotation",
                                    key, *id)
                      : fmt::format("needs a whole number as its {}", key));
      return -1;
    };
    if (const auto id = item["id"].integer(); id && !annotation_ids_.insert(*id).second) {
      notes_.warn(place(), "the id is used twice; annotations are told apart by position");
    }
    const auto kind = item["category_id"].integer();
    if (kind && categories_.try_emplace(*kind, set_.categories.size()).second) {
      set_.categories.push_back({*kind, fmt::format("category {}", *kind)});
      notes_.warn(place(),
                  "its category_id is not under \"categories\", and is taken as a new species");
    }
    if (set_.categories.empty()) set_.categories.emplace_back();
    const bool one_kind = !kind && set_.categories.size() == 1;
    Instance instance{.image = lookup(images_, "image_id"),
                      .category = one_kind ? 0 : lookup(categories_, "category_id"),
                      .box = read_box(item["bbox"]),
                      .area = item["area"].number().value_or(0),
                      .pose = Pose(set_.skeleton.size()),
                      .crowd = item["iscrowd"].integer().value_or(0) != 0};
    if (instance.image < 0 || instance.category < 0) return;

    const std::vector<int>& order = set_.categories[instance.category].file_order;
    const size_t count = order.empty() ? instance.pose.size() : order.size();
    const auto values = item["keypoints"].items();
    const auto is_number = [](const json::Value& value) {
      return value.number() || value.is_null();
    };
    if ((!values.empty() && values.size() != 3 * count) ||
        !std::ranges::all_of(values, is_number)) {
      return notes_.problem(place(),
                            fmt::format("has {} keypoint values, but needs {} plain numbers: x, y "
                                        "and a flag for each of {} names",
                                        values.size(), 3 * count, count));
    }
    for (size_t k = 0; 3 * k < values.size(); ++k) {
      const double flag = values[3 * k + 2].number().value_or(0);
      Keypoint& point = instance.pose[order.empty() ? k : order[k]];
      point = label(values[3 * k].number(), values[3 * k + 1].number(), flag);
      if (flag > 0 && !point.labelled())
        notes_.warn(place(), "a point has a flag but no position, and is masked");
    }
    set_.instances.push_back(std::move(instance));
  }

  const json::Value& root_;
  FileNotes& notes_;
  PoseSet set_;
  std::unordered_map<int64_t, int> images_, categories_;
  std::unordered_set<int64_t> annotation_ids_;
  bool sigmas_read_ = false;
};

std::string split_name(const fs::path& file) {
  std::string folder = file.parent_path().filename();
  std::string name = file.stem();
  if (name == "_annotations.coco") return folder;  // Roboflow
  if (folder.starts_with("ak_P")) return folder + "/" + name;
  for (const std::string_view prefix : {"ap10k-", "person_keypoints_"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return name;
}

// Of the usual folders, takes the one that holds most of a sample of the pictures.
void locate_pictures(PoseSet& set, const fs::path& file) {
  const fs::path here = file.parent_path(), up = here.parent_path(), top = up.parent_path();
  const std::string split = split_name(file);
  fs::path best = here.filename().string().starts_with("ak_P")         ? top / "dataset"
                  : here.filename().string().starts_with("annotation") ? up / "images"
                                                                       : here;
  const auto path_in = [](const fs::path& folder, const std::string& name) {
    const bool absolute = name.starts_with('/') || name.find(":/") == 1;
    return absolute ? rebase(folder, name) : folder / name;
  };
  LooseFinder find;
  int most = 0;
  for (const fs::path& folder : {here / split, here / "images" / split, up / "images" / split,
                                 up / split, here, here / "images", up / "images", up / "data", up,
                                 up / "dataset", top / "dataset", top / "images"}) {
    int found = 0;
    for (size_t i = 0; i < set.images.size(); i += set.images.size() / 16 + 1) {
      found += is_present(find(path_in(folder, set.images[i].name)));
    }
    if (found > most) best = folder;
    most = std::max(most, found);
  }
  for (PoseImage& image : set.images) image.path = path_in(best, image.name);
}

PoseSet read_coco(const fs::path& file, Findings& findings) {
  const json::Document root = json::read(file);
  FileNotes notes(file.string(), findings);
  PoseSet set = within(file.string(), [&] {
    const bool original = !root.items().empty() && root.items()[0]["joints_vis"].is_array();
    return original ? read_animal_kingdom(root, notes) : CocoReader(root, notes).read();
  });
  locate_pictures(set, file);
  return set;
}

// A glance that passes over settings, results and box-only files. One that was cut off stays, to
// be reported.
bool may_hold_poses(const fs::path& file) {
  const MappedFile mapped = map_file(file);
  const std::string_view bytes = text::trimmed(mapped.bytes);
  if (bytes.ends_with(']')) return bytes.substr(0, 4096).contains("\"joints_vis\"");
  return !bytes.ends_with('}') || bytes.contains("\"keypoints\"");
}

}  // namespace

Source find_coco(const fs::path& path) {
  std::vector<fs::path> files;
  const auto add_files_in = [&](const fs::path& folder) {
    for (const fs::path& file : files_in(folder, ".json")) files.push_back(file);
  };
  if (has_extension(path, ".json") && !is_folder(path)) files.push_back(path);
  for (const char* name : {"annotations", "annotation_coco", "annotation", ""}) {
    const fs::path folder = *name ? path / name : path;
    add_files_in(folder);
    for (const fs::path& inner : entries_of(folder)) {
      const fs::path roboflow = inner / "_annotations.coco.json";
      if (inner.filename().string().starts_with("ak_P")) add_files_in(inner);
      if (is_present(roboflow)) files.push_back(roboflow);
    }
  }
  if (files.size() > 1 && std::ranges::any_of(files, may_hold_poses)) {
    std::erase_if(files, std::not_fn(may_hold_poses));
  }
  Source source{"COCO keypoints"};
  for (const fs::path& file : files) {
    const std::string name = split_name(file);
    if (name.starts_with("ak_P")) source.format = "Animal Kingdom";
    if (file.filename().string().starts_with("ap10k-")) source.format = "AP-10K";
    if (std::ranges::contains(source.splits, name, &Split::name))
      continue;  // Animal Kingdom's other form
    source.splits.push_back(
        {name, [file](Findings& findings) { return read_coco(file, findings); }});
  }
  return source;
}

}  // namespace ppap::labels

void ppap::write_coco(const fs::path& path, const PoseSet& set) {
  using json::spell;
  const Skeleton& skeleton = set.skeleton;
  std::vector<IndexPair> edges = skeleton.edges;
  for (IndexPair& edge : edges) edge = {edge[0] + 1, edge[1] + 1};
  const std::string categories = text::join(set.categories, ",\n", [&](const Category& category) {
    std::string known;
    if (skeleton.mirror) known += ", \"flip_pairs\": " + spell(skeleton.flip_pairs);
    if (skeleton.sigmas_known)
      known += ", \"sigmas\": " + spell(set.sigmas(&category - set.categories.data()));
    return fmt::format(R"({{"id": {}, "name": {}, "keypoints": {}, "skeleton": {}{}}})",
                       category.id, spell(category.name), spell(skeleton.names), spell(edges),
                       known);
  });
  const std::string images = text::join(set.images, ",\n", [](const PoseImage& image) {
    return fmt::format(R"({{"id": {}, "file_name": {}, "width": {}, "height": {}}})", image.id,
                       spell(image.name), image.width, image.height);
  });
  int id = 0;
  const std::string annotations = text::join(set.instances, ",\n", [&](const Instance& instance) {
    const auto& [x, y, width, height] = instance.box;
    return fmt::format(
        R"({{"id": {}, "image_id": {}, "category_id": {}, "bbox": {}, "area": {}, "iscrowd": {:d}, )"
        R"("num_keypoints": {}, "keypoints": {}}})",
        ++id, set.images[instance.image].id, set.categories[instance.category].id,
        spell(std::array{x, y, width, height}), spell(instance.area), instance.crowd,
        count_labelled(instance.pose), spell(flatten(instance.pose)));
  });
  write_file(path, fmt::format("{{\"info\": {{}}, \"categories\": [\n{}],\n\"images\": "
                               "[\n{}],\n\"annotations\": [\n{}]}}\n",
                               categories, images, annotations));
}
