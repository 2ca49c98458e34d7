// skeleton.yaml: what the user knows about the keypoints and the labels do not say.
#include <algorithm>

#include "data/labels/labels.h"

namespace ppap::labels {
namespace {

int keypoint(const Skeleton& skeleton, const json::Value& name) {
  const int index = skeleton.find(text::composed(name.string()));
  if (index < 0)
    reject("'{}' is not a keypoint; they are {}", name.string(), text::join(skeleton.names));
  return index;
}

std::span<const json::Value> list(const json::Value& value) {
  require_input(value.is_array(), "must be a list, such as [a, b]");
  return value.items();
}

std::vector<IndexPair> named_pairs(const Skeleton& skeleton, const json::Value& value) {
  std::vector<IndexPair> pairs;
  for (const json::Value& item : list(value)) {
    require_input(item.items().size() == 2, "must be a list of pairs of names, such as [[a, b]]");
    pairs.push_back({keypoint(skeleton, item.items()[0]), keypoint(skeleton, item.items()[1])});
  }
  return pairs;
}

// Calls set(keypoint, text) for a list in the keypoints' order, or for a map from their names.
template <class Set>
void for_each_keypoint(const Skeleton& skeleton, const json::Value& value, const Set& set) {
  for (const auto& [name, item] : value.members()) set(keypoint(skeleton, name), item.string());
  if (value.kind() == json::Value::Kind::object) return;
  require_input(std::ssize(list(value)) == skeleton.size(), "has {} items for {} keypoints",
                value.items().size(), skeleton.size());
  for (int k = 0; k < skeleton.size(); ++k) set(k, value.items()[k].string());
}

// New names are read afresh. What the labels told, and the names could not, stays.
void rename(Skeleton& skeleton, const json::Value& value) {
  std::vector<std::string> names = skeleton.names;
  // Label files may order named keypoints differently, so a list could rename the wrong ones.
  const auto is_number = [](const std::string& name) {
    return text::number(name) || name.starts_with("point ");
  };
  require_input(!value.is_array() || std::ranges::all_of(names, is_number),
                "the labels have names, so give a map from old to new, such as {{{}: new_name}}",
                names[0]);
  for_each_keypoint(skeleton, value,
                    [&](int k, std::string_view name) { names[k] = text::composed(name); });
  const Skeleton old = std::exchange(skeleton, skeleton_from_names(names));
  if (!old.edges.empty()) skeleton.edges = old.edges;
  if (old.mirror && !skeleton.mirror) {
    skeleton.flip_pairs = old.flip_pairs;
    skeleton.mirror = true;
  }
  if (old.sigmas_known) {
    skeleton.sigmas = old.sigmas;
    skeleton.sigmas_known = true;
  }
}

void apply(std::string_view key, const json::Value& value, PoseSet& set) {
  Skeleton& skeleton = set.skeleton;
  const auto set_sigma = [&](int k, std::string_view sigma) {
    skeleton.sigmas[k] = text::number(sigma).value_or(0);
  };
  if (key == "names") {
    rename(skeleton, value);
  } else if (key == "prompts") {
    for_each_keypoint(skeleton, value,
                      [&](int k, std::string_view prompt) { skeleton.prompts[k] = prompt; });
  } else if (key == "flip_pairs") {
    skeleton.flip_pairs = named_pairs(skeleton, value);
    skeleton.mirror = true;
  } else if (key == "mirror") {
    const std::string answer = text::folded(value.string());
    require_input(text::is_one_of(answer, "true false yes no"), "must be true or false");
    skeleton.mirror = text::is_one_of(answer, "true yes");
  } else if (key == "edges") {
    skeleton.edges = named_pairs(skeleton, value);
  } else if (key == "upper_body") {
    skeleton.upper_body.clear();
    for (const json::Value& name : list(value))
      skeleton.upper_body.push_back(keypoint(skeleton, name));
  } else {
    for (int k = 0; k < skeleton.size(); ++k) {
      if (!value.string().empty()) set_sigma(k, value.string());
    }
    if (value.string().empty()) for_each_keypoint(skeleton, value, set_sigma);
    skeleton.sigmas_known = true;
    for (Category& category : set.categories) category.sigmas.clear();
  }
  skeleton.validate();
}

}  // namespace

void apply_skeleton_file(const fs::path& path, PoseSet& set) {
  // Applied in this order: the other keys use the new names, and `mirror` has the last word.
  constexpr std::string_view kKeys = "names prompts flip_pairs mirror edges upper_body sigmas";
  const json::Document root = json::read_yaml(path);
  require_input(root.is_null() || root.kind() == json::Value::Kind::object,
                "{}: must be a map with some of the keys: {}", path.string(), kKeys);
  for (const auto& [key, value] : root.members()) {
    require_input(text::is_one_of(key.string(), kKeys), "{}: unknown key '{}'; the keys are: {}",
                  path.string(), key.string(), kKeys);
    require_input(&root[key.string()] == &value, "{}: the key '{}' is given twice", path.string(),
                  key.string());
  }
  for (const std::string_view key : text::split(kKeys, " ")) {
    if (root[key].is_null()) continue;
    within(fmt::format("{}: {}", path.string(), key), [&] { apply(key, root[key], set); });
  }
}

}  // namespace ppap::labels
