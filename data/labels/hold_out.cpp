// Neighbouring frames look alike, so a random split would score the model on what it trained on.
// Whole videos are held out if there are enough, and otherwise blocks of consecutive frames.
#include <algorithm>
#include <cmath>

#include "data/labels/labels.h"
#include "data/purpose.h"

namespace ppap::labels {
namespace {

constexpr int kParts = 5;  // one part in so many is held out

// A picture's name, cut at its last number: "walk/img012.png" is frame 12 of "walk/img".
std::pair<std::string, double> place_in_time(const PoseImage& image) {
  std::string stem = fs::path(image.name).replace_extension().string();
  stem.resize(std::min(stem.size(), stem.find(".rf.")));  // Roboflow appends a hash to each copy
  const size_t end = stem.find_last_of("0123456789") + 1;
  if (end == 0 || stem.find('/', end) != stem.npos) return {stem, 0};
  const size_t start = stem.find_last_not_of("0123456789", end - 1) + 1;
  return {stem.substr(0, start), text::number(stem.substr(start, end - start)).value_or(0)};
}

uint32_t scramble(const std::string& name) {
  uint64_t hash = 0;
  for (const char letter : name) hash = hash * 1099511628211 + static_cast<uint8_t>(letter);
  return Philox(hash, 0, 0, kHoldOut, 0).words[0];
}

PoseSet subset(const PoseSet& set, const std::vector<bool>& held, bool side, const char* name) {
  PoseSet part{.name = name, .skeleton = set.skeleton, .categories = set.categories};
  std::vector<int> new_index(set.images.size());
  for (size_t i = 0; i < set.images.size(); ++i) {
    new_index[i] = part.images.size();
    if (held[i] == side) part.images.push_back(set.images[i]);
  }
  for (const Instance& instance : set.instances) {
    if (held[instance.image] != side) continue;
    part.instances.emplace_back(instance).image = new_index[instance.image];
  }
  return part;
}

}  // namespace

std::array<PoseSet, 2> hold_out(const PoseSet& set, FileNotes& notes) {
  // Sequence, then frame number, then the pictures (usually one) of that frame.
  using Frames = std::map<double, std::vector<int>>;
  std::map<std::string, Frames> sequences;
  for (const int instance : set.usable()) {
    const int index = set.instances[instance].image;
    const PoseImage& image = set.images[index];
    const auto [prefix, frame] = place_in_time(image);
    sequences[image.video.empty() ? prefix : image.video][frame].push_back(index);
  }
  std::vector<bool> held(set.images.size());
  int frames_seen = 0, frames_held = 0;
  const auto hold = [&](const std::vector<int>& pictures) {
    for (const int index : pictures) held[index] = true;
    ++frames_held;
  };

  const bool many_videos = sequences.size() >= kParts && !set.images[0].video.empty();
  std::multimap<uint32_t, const Frames*> wholes;
  for (const auto& [name, frames] : sequences) {
    const int count = frames.size();
    frames_seen += count;
    if (many_videos || (count < kParts && sequences.size() > 1)) {
      wholes.emplace(scramble(name), &frames);
      continue;
    }
    // A long sequence gives up to four blocks, as it may drift from one subject to another.
    const int span = (count - 1) / std::clamp(count / 200, 1, 4) + 1;
    const int block = count == 1 ? 0 : std::max(1, span / kParts);
    int position = 0;
    for (const auto& [frame, pictures] : frames) {
      if (position++ % span >= span - block) hold(pictures);
    }
  }
  for (const auto& [key, frames] : wholes) {
    // Taken if that brings the share nearer to its aim; the first must also leave most to train on.
    const int size = frames->size();
    const bool nearer = (2 * frames_held + size) * kParts < 2 * frames_seen;
    if (!nearer && (frames_held > 0 || 2 * size > frames_seen)) continue;
    for (const auto& [frame, pictures] : *frames) hold(pictures);
  }

  std::array parts{subset(set, held, false, "train"), subset(set, held, true, "val")};
  if (frames_held == 0) {
    parts[1] = subset(set, held, false, "val");
    notes.warn("no validation split",
               "there are too few pictures to hold one out, so the training ones are scored");
  } else {
    notes.warn(
        "no validation split",
        fmt::format("held out {} of the {} pictures, as {}", parts[1].images.size(),
                    set.images.size(), many_videos ? "whole videos" : "runs of consecutive names"));
  }
  return parts;
}

}  // namespace ppap::labels
