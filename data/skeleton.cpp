#include "data/skeleton.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "data/findings.h"
#include "data/json.h"

namespace ppap {
namespace {

using Words = std::vector<std::string>;

// Splits at separators, around numbers and at the humps of camel case: "paw1LH_top" gives
// paw, 1, lh, top.
Words words_of(std::string_view name) {
  Words words;
  const auto at = [&](size_t i) { return static_cast<uint8_t>(i < name.size() ? name[i] : 0); };
  const auto in_word = [](uint8_t c) { return std::isalnum(c) || c >= 128; };
  for (size_t i = 0; i < name.size(); ++i) {
    const uint8_t before = at(i - 1), c = at(i);
    if (!in_word(c)) continue;
    const bool hump = std::isupper(c) && (!std::isupper(before) || std::islower(at(i + 1)));
    if (!in_word(before) || hump || !std::isdigit(c) != !std::isdigit(before)) words.emplace_back();
    words.back() += name[i];
  }
  for (std::string& word : words) word = text::folded(word);
  return words;
}

std::string loose_key(std::string_view name) { return text::join(words_of(name), ""); }

// A name as its side ("left", "right" or none) and the words that remain.
struct Reading {
  std::string side;
  Words part;
  std::string prompt() const {
    return std::string(text::trimmed(side + " " + text::join(part, " ")));
  }
};

Reading read_name(const std::string& name) {
  const auto limb = [](char c) { return c == 'f' ? "front" : c == 'b' ? "back" : "hind"; };
  Reading reading;
  for (std::string word : words_of(name)) {
    if (!reading.side.empty() && text::is_one_of(word, "f b h")) word = limb(word[0]);
    for (const std::string side : {"left", "right"}) {
      if (!reading.side.empty()) break;
      const std::string initial = side.substr(0, 1);
      const size_t place = word.find(initial);
      if (word == initial) {
        word.clear();
      } else if (word.size() == 2 && place != word.npos &&
                 text::is_one_of(word.substr(1 - place, 1), "f b h")) {
        word = limb(word[1 - place]);  // LF, hr
      } else if (word.starts_with(side) || word.ends_with(side)) {
        word.erase(word.find(side), side.size());
      } else {
        continue;
      }
      reading.side = side;
    }
    if (!word.empty()) reading.part.push_back(word);
  }
  return reading;
}

// "lpaw" and "rpaw" show their sides only as a pair.
void read_glued_initials(std::vector<Reading>& readings) {
  for (Reading& left : readings) {
    if (!left.side.empty() || left.part.empty() || !left.part[0].starts_with('l')) continue;
    Words partner = left.part;
    partner[0][0] = 'r';
    const auto right = std::ranges::find(readings, partner, &Reading::part);
    if (right == readings.end() || !right->side.empty() || partner[0].size() < 4) continue;
    left.side = "left";
    right->side = "right";
    left.part[0].erase(0, 1);
    right->part = left.part;
  }
}

// Whether `word` is made of the words of `list`, as "tailbase" is.
bool is_made_of(std::string_view word, std::string_view list) {
  return word.empty() || std::ranges::any_of(text::split(list, " "), [&](std::string_view start) {
           return word.starts_with(start) && is_made_of(word.substr(start.size()), list);
         });
}

bool is_numeral(const std::string& word) { return std::isdigit(static_cast<uint8_t>(word[0])); }

bool is_on_midline(const Words& part) {
  constexpr std::string_view kMidline =
      "nose snout muzzle beak bill mouth jaw chin forehead crown head nape neck throat withers "
      "spine back body torso thorax chest breast belly abdomen pelvis rump tail centre center "
      "centroid mid middle base root tip end start top bottom upper lower of";
  return !std::ranges::all_of(part, is_numeral) &&
         std::ranges::all_of(part, [&](const std::string& word) {
           return is_numeral(word) || (word.size() < 32 && is_made_of(word, kMidline));
         });
}

bool is_upper_body(const Words& part) {
  const auto has = [&](std::string_view list) {
    for (const std::string_view start : text::split(list, " ")) {
      for (const std::string& word : part) {
        if (word.starts_with(start)) return true;
      }
    }
    return false;
  };
  return has("eye ear nose snout muzzle beak mouth jaw chin head neck throat wither chest ant") ||
         (has("front fore shoulder elbow wrist hand wing") && !has("back hind rear"));
}

// Mirroring is safe if each name with a side has its partner and no other name can hide a side.
// Once some names have sides the others are taken to have none, unless they are numbered.
void infer_sides(Skeleton& skeleton, const std::vector<Reading>& readings) {
  const int count = skeleton.size();
  std::vector<int> partners(count);
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < count; ++b) {
      if (readings[a].side != "left" || readings[b].side != "right") continue;
      if (readings[a].part != readings[b].part) continue;
      if (partners[a] + partners[b] == 0) skeleton.flip_pairs.push_back({a, b});
      ++partners[a];
      ++partners[b];
    }
  }
  skeleton.mirror = true;
  for (int k = 0; k < count; ++k) {
    const auto& [side, part] = readings[k];
    const bool plain = !skeleton.flip_pairs.empty() && std::ranges::none_of(part, is_numeral);
    if (side.empty() ? !plain && !is_on_midline(part) : partners[k] != 1) skeleton.mirror = false;
  }
}

struct Published {
  std::string_view prompts;
  std::vector<int> sigmas;  // in thousandths; the last one repeats
  std::vector<int> lower_body;
  std::vector<std::vector<int>> chains;
};

void adopt_published(Skeleton& skeleton) {
  static const Published kSkeletons[] = {
      // AP-10K. That the right front paw is in the lower body is the data set's own slip.
      {"left eye,right eye,nose,neck,tail root,left shoulder,left elbow,left front paw,"
       "right shoulder,right elbow,right front paw,left hip,left knee,left back paw,right hip,"
       "right knee,right back paw",
       {25, 25, 26, 35, 35, 79, 72, 62, 79, 72, 62, 107, 87, 89, 107, 87, 89},
       {4, 10, 11, 12, 13, 14, 15, 16},
       {{0, 1, 2, 0}, {2, 3, 4}, {3, 5, 6, 7}, {3, 8, 9, 10}, {4, 11, 12, 13}, {4, 14, 15, 16}}},
      // Animal Kingdom.
      {"head mid top,left eye,right eye,mouth front top,left mouth back,right mouth back,"
       "mouth front bottom,left shoulder,right shoulder,left elbow,right elbow,left wrist,"
       "right wrist,torso mid back,left hip,right hip,left knee,right knee,left ankle,right ankle,"
       "tail top back,tail mid back,tail end back",
       {25},
       {14, 15, 16, 17, 18, 19, 20, 21, 22},
       {{1, 0, 2},
        {3, 4, 6, 5, 3},
        {0, 13, 20, 21, 22},
        {0, 7, 9, 11},
        {0, 8, 10, 12},
        {20, 14, 16, 18},
        {20, 15, 17, 19}}},
      // COCO.
      {"nose,left eye,right eye,left ear,right ear,left shoulder,right shoulder,left elbow,"
       "right elbow,left wrist,right wrist,left hip,right hip,left knee,right knee,left ankle,"
       "right ankle",
       {26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89},
       {11, 12, 13, 14, 15, 16},
       {{3, 1, 0, 2, 4}, {9, 7, 5, 6, 8, 10}, {15, 13, 11, 12, 14, 16}, {5, 11}, {6, 12}}}};
  for (const Published& published : kSkeletons) {
    std::vector<int> ours;  // our index of each published keypoint
    for (const std::string_view prompt : text::split(published.prompts, ",")) {
      ours.push_back(std::ranges::find(skeleton.prompts, prompt) - skeleton.prompts.begin());
    }
    if (std::ssize(ours) != skeleton.size() || std::ranges::contains(ours, skeleton.size()))
      continue;
    skeleton.sigmas_known = true;
    skeleton.upper_body.clear();
    for (size_t k = 0; k < ours.size(); ++k) {
      skeleton.sigmas[ours[k]] =
          published.sigmas[std::min(k, published.sigmas.size() - 1)] / 1000.0;
      if (!std::ranges::contains(published.lower_body, k)) skeleton.upper_body.push_back(ours[k]);
    }
    for (const std::vector<int>& chain : published.chains) {
      for (size_t i = 1; i < chain.size(); ++i)
        skeleton.edges.push_back({ours[chain[i - 1]], ours[chain[i]]});
    }
  }
}

}  // namespace

int Skeleton::find(std::string_view name) const {
  auto found = std::ranges::find(names, name);
  if (const std::string key = loose_key(name); found == names.end() && !key.empty()) {
    found = std::ranges::find(names, key, loose_key);
  }
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

std::vector<int> Skeleton::flip_order() const {
  std::vector<int> order(size());
  std::iota(order.begin(), order.end(), 0);
  for (const auto& [left, right] : flip_pairs) std::swap(order[left], order[right]);
  return order;
}

void Skeleton::validate() const {
  require_input(size() > 0 && size() <= kMaxKeypoints,
                "has {} keypoints; the limit is {}, and the least is 1", size(), kMaxKeypoints);
  require_input(
      prompts.size() == names.size() && sigmas.size() == names.size(),
      "has {} keypoints, but {} prompts and {} sigmas; give one of each for every keypoint", size(),
      prompts.size(), sigmas.size());
  for (int k = 0; k < size(); ++k) {
    require_input(!names[k].empty(), "keypoint {} has no name; give it one", k + 1);
    require_input(std::ranges::count(names, names[k]) == 1,
                  "two keypoints are named '{}'; rename one", names[k]);
    require_input(sigmas[k] > 0 && sigmas[k] < 1e3, "the sigma of '{}' must be above 0", names[k]);
  }
  std::vector<int> used = upper_body, paired;
  for (const IndexPair& edge : edges) used.append_range(edge);
  for (const IndexPair& pair : flip_pairs) paired.append_range(pair);
  used.append_range(paired);
  for (const int k : used) require_input(k >= 0 && k < size(), "there is no keypoint {}", k);
  for (const int k : paired) {
    require_input(std::ranges::count(paired, k) == 1, "'{}' is in the flip pairs twice", names[k]);
  }
}

Skeleton skeleton_from_names(const std::vector<std::string>& names) {
  Skeleton skeleton{
      .names = names, .prompts = names, .sigmas = std::vector(names.size(), kDefaultSigma)};
  skeleton.validate();
  std::vector<Reading> readings(names.size());
  std::ranges::transform(names, readings.begin(), read_name);
  read_glued_initials(readings);
  for (int k = 0; k < skeleton.size(); ++k) {
    const std::string prompt = readings[k].prompt();
    if (!prompt.empty()) skeleton.prompts[k] = prompt == "root of tail" ? "tail root" : prompt;
    if (is_upper_body(readings[k].part)) skeleton.upper_body.push_back(k);
  }
  infer_sides(skeleton, readings);
  adopt_published(skeleton);
  return skeleton;
}

std::string skeleton_to_json(const Skeleton& skeleton) {
  using json::spell;
  return fmt::format(
      R"({{"names": {}, "prompts": {}, "flip_pairs": {}, "mirror": {}, "upper_body": {}, )"
      R"("edges": {}, "sigmas": {}, "sigmas_known": {}}})",
      spell(skeleton.names), spell(skeleton.prompts), spell(skeleton.flip_pairs), skeleton.mirror,
      spell(skeleton.upper_body), spell(skeleton.edges), spell(skeleton.sigmas),
      skeleton.sigmas_known);
}

Skeleton skeleton_from_json(std::string_view json) {
  const json::Document root = json::parse(json, "the skeleton");
  const auto index = [](const json::Value& value) {
    return static_cast<int>(std::clamp<int64_t>(value.integer().value_or(-1), -1, kMaxKeypoints));
  };
  const auto pair = [&](const json::Value& value) {
    const auto ends = value.items();
    return ends.size() == 2 ? IndexPair{index(ends[0]), index(ends[1])} : IndexPair{-1, -1};
  };
  Skeleton skeleton{.mirror = root["mirror"].integer() == 1,
                    .sigmas_known = root["sigmas_known"].integer() == 1};
  for (const auto& item : root["names"].items()) skeleton.names.emplace_back(item.string());
  for (const auto& item : root["prompts"].items()) skeleton.prompts.emplace_back(item.string());
  for (const auto& item : root["flip_pairs"].items()) skeleton.flip_pairs.push_back(pair(item));
  for (const auto& item : root["upper_body"].items()) skeleton.upper_body.push_back(index(item));
  for (const auto& item : root["edges"].items()) skeleton.edges.push_back(pair(item));
  for (const auto& item : root["sigmas"].items())
    skeleton.sigmas.push_back(item.number().value_or(0));
  within("the skeleton", [&] { skeleton.validate(); });
  return skeleton;
}

}  // namespace ppap
