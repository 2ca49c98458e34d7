#include "data/tracks.h"

#include <sys/file.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <set>

#include "data/csv.h"
#include "data/json.h"
#include "tensor/error.h"

namespace ppap {
namespace {

// A frame is this, then a Sighting::Head and the keypoints for each animal. The journal is only a
// cache on one machine, so they are written as they lie in memory.
struct FrameHead {
  int64_t number;  // from 1, so the zeros that a power cut leaves are no frame
  double time;
  int64_t count;
};
constexpr int64_t kEndMark = -1;  // as a count

const Pose* pose_of(const FramePoses& frame, int64_t animal) {
  for (const Sighting& seen : frame.animals) {
    if (seen.head.animal == animal) return &seen.pose;
  }
  return nullptr;
}

FramePoses smoothed(const std::deque<FramePoses>& frames, int centre, int reach) {
  FramePoses result = frames[centre];
  reach = std::min<int>({reach, centre, static_cast<int>(frames.size()) - 1 - centre});
  for (auto& [head, pose] : result.animals) {
    std::vector<const Pose*> poses{&pose};
    for (int step = 1; step <= reach; ++step) {
      const Pose* before = pose_of(frames[centre - step], head.animal);
      const Pose* after = pose_of(frames[centre + step], head.animal);
      if (!before || !after) break;
      poses.insert(poses.end(), {before, after});
    }
    std::vector<double> values(poses.size());
    const auto middle = values.begin() + values.size() / 2;
    for (size_t k = 0; k < pose.size(); ++k) {
      for (const auto axis : {&Point::x, &Point::y}) {
        for (size_t i = 0; i < poses.size(); ++i) values[i] = (*poses[i])[k].*axis;
        std::nth_element(values.begin(), middle, values.end());
        pose[k].*axis = *middle;
      }
    }
  }
  return result;
}

}  // namespace

Journal::Journal(const fs::path& path, const std::string& signature, int keypoints)
    : path_(path), file_(nullptr, std::fclose), start_(signature.size()), keypoints_(keypoints) {
  std::error_code ignored;  // fopen reports a folder that could not be made
  fs::create_directories(path.parent_path(), ignored);
  file_.reset(std::fopen(path.c_str(), "a+be"));
  require_input(file_ != nullptr, "{}: cannot be written: {}", path.string(), std::strerror(errno));
  FILE* file = file_.get();
  require_input(flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
                "{}: another ppap is working on this video; wait, or choose another --out",
                path.string());

  std::string found(start_, '\0');
  int64_t whole = 0;
  if (std::fread(found.data(), start_, 1, file) == 1 && found == signature) {
    whole = start_;
    for (FramePoses frame; read(frame); whole = std::ftell(file)) last_ = frame;
  }
  if (finished_) return;
  fs::resize_file(path, whole);
  std::fseek(file, 0, SEEK_END);
  if (whole == 0) std::fwrite(signature.data(), start_, 1, file);
}

// The frame after `frame`. False at the end, or where the file was cut off.
bool Journal::read(FramePoses& frame) const {
  FILE* file = file_.get();
  FrameHead head{};
  if (std::fread(&head, sizeof head, 1, file) != 1 || head.number != frame.index + 2) return false;
  finished_ |= head.count == kEndMark;
  frame = {head.number - 1, head.time};
  for (int64_t i = 0; i < head.count; ++i) {
    Sighting& seen = frame.animals.emplace_back(Sighting{.pose = Pose(keypoints_)});
    if (std::fread(&seen.head, sizeof seen.head, 1, file) != 1 ||
        std::fread(seen.pose.data(), sizeof(Keypoint), keypoints_, file) != keypoints_) {
      return false;
    }
  }
  return head.count >= 0;
}

void Journal::write(const FramePoses& frame, int64_t count) {
  FILE* file = file_.get();
  const FrameHead head{frames() + 1, frame.time, count};
  std::fwrite(&head, sizeof head, 1, file);
  for (const Sighting& seen : frame.animals) {
    std::fwrite(&seen.head, sizeof seen.head, 1, file);
    std::fwrite(seen.pose.data(), sizeof(Keypoint), keypoints_, file);
  }
  const bool written = std::fflush(file) == 0 && !std::ferror(file);
  require(written, "{}: cannot be written: {}", path_.string(), std::strerror(errno));
}

void Journal::append(FramePoses frame) {
  write(frame, std::ssize(frame.animals));
  last_ = std::move(frame);
}

void Journal::finish() {
  write({}, kEndMark);
  finished_ = true;
}

void Journal::replay(int window, const Visitor& visit) const {
  const int reach = window / 2;
  std::deque<FramePoses> recent;
  int centre = 0;
  std::fseek(file_.get(), start_, SEEK_SET);
  for (FramePoses frame; read(frame);) {
    recent.push_back(frame);
    if (std::ssize(recent) > window) {
      recent.pop_front();
      --centre;
    }
    if (std::ssize(recent) > centre + reach) visit(smoothed(recent, centre++, reach));
  }
  while (centre < std::ssize(recent)) visit(smoothed(recent, centre++, reach));
}

Timing timing_of(const Journal& journal) {
  struct Bin {
    int64_t count = 0, first = 0;
  };
  constexpr double kBinsPerDoubling = 32;
  std::map<int64_t, Bin> intervals;  // by their logarithm
  double start = 0, previous = 0;
  journal.replay(1, [&](const FramePoses& frame) {
    if (frame.index == 0) {
      start = frame.time;
    } else {
      const double interval = std::max(frame.time - previous, 1e-6);
      const int64_t bin = std::llround(kBinsPerDoubling * std::log2(interval));
      ++intervals.try_emplace(bin, Bin{0, frame.index}).first->second.count;
    }
    previous = frame.time;
  });

  Timing timing;
  const int64_t total = journal.frames() - 1;
  if (previous > start) timing.frames_per_second = total / (previous - start);
  int64_t shorter = 0, median = 0;
  for (const auto& [size, bin] : intervals) {
    if (2 * shorter < total) median = size;
    shorter += bin.count;
    if (size - median <= kBinsPerDoubling * std::log2(1.5)) continue;
    timing.first_gap = timing.gaps == 0 ? bin.first : std::min(timing.first_gap, bin.first);
    timing.gaps += bin.count;
  }
  return timing;
}

void Tracks::coco(const std::string& video, const Sink& put) const {
  std::vector<IndexPair> edges = skeleton.edges;
  for (IndexPair& edge : edges) edge = {edge[0] + 1, edge[1] + 1};
  std::string name = json::quote(video), before = "\n";
  put(R"({"images": [)");
  journal.replay(1, [&](const FramePoses& frame) {
    put(fmt::format(R"({0}{{"id": {1}, "video": {2}, "frame": {1}, "time": {3:.6f}}})", before,
                    frame.index, name, frame.time));
    before = ",\n";
  });

  put("],\n\"annotations\": [");
  before = "\n";
  int64_t count = 0;
  std::set<int64_t> categories;
  journal.replay(window, [&](const FramePoses& frame) {
    for (const auto& [head, pose] : frame.animals) {
      const Box& box = head.box;
      put(fmt::format(R"({}{{"id": {}, "image_id": {}, "category_id": {}, "animal": {}, )"
                      R"("score": {}, "bbox": {}, "keypoints": {}}})",
                      before, ++count, frame.index, head.category,
                      json::quote(animals[head.animal]), json::spell(head.score),
                      json::spell(std::array{box.x, box.y, box.width, box.height}),
                      json::spell(flatten(pose))));
      before = ",\n";
      categories.insert(head.category);
    }
  });
  const auto category = [&](int64_t id) {
    return fmt::format(R"({{"id": {}, "name": "animal", "keypoints": {}, "skeleton": {}}})", id,
                       json::spell(skeleton.names), json::spell(edges));
  };
  put("],\n\"categories\": [" + text::join(categories, ",\n", category) + "]}\n");
}

void Tracks::tidy_csv(const Sink& put) const {
  put("frame,time,animal,keypoint,x,y,confidence\n");
  journal.replay(window, [&](const FramePoses& frame) {
    const auto put_rows = [&](const std::string& animal, const Pose* pose) {
      for (int k = 0; k < skeleton.size(); ++k) {
        put(fmt::format("{},{:.6f},{},{}{}\n", frame.index, frame.time, csv::cell(animal),
                        csv::cell(skeleton.names[k]), csv::point(pose, k)));
      }
    };
    for (const Sighting& seen : frame.animals) put_rows(animals[seen.head.animal], &seen.pose);
    if (frame.animals.empty()) put_rows(animals.size() == 1 ? animals[0] : "", nullptr);
  });
}

void Tracks::dlc_csv(const Sink& put) const {
  put(csv::dlc_header(skeleton, animals));
  journal.replay(window, [&](const FramePoses& frame) {
    std::string row = std::to_string(frame.index);
    for (int animal = 0; animal < std::ssize(animals); ++animal) {
      const Pose* pose = pose_of(frame, animal);
      for (int k = 0; k < skeleton.size(); ++k) row += csv::point(pose, k);
    }
    put(row + '\n');
  });
}

void Tracks::times_csv(const Sink& put) const {
  put("frame,time\n");
  journal.replay(1, [&](const FramePoses& frame) {
    put(fmt::format("{},{:.6f}\n", frame.index, frame.time));
  });
}

}  // namespace ppap
