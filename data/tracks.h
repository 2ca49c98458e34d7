// The poses in a video: kept on disk frame by frame, and streamed from there into result files.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>

#include "data/skeleton.h"
#include "tensor/file.h"

namespace ppap {

/// One animal in one picture.
struct Sighting {
  struct Head {
    int64_t animal = 0, category = 1;
    Box box;  // what the crop was framed on
    double score = 0;
  } head;
  Pose pose;
};

struct FramePoses {
  int64_t index = -1;
  double time = 0;
  std::vector<Sighting> animals;  // none while they are away
};

/// A file that grows by one frame at a time, so a job that is stopped in any way can carry on.
class Journal {
 public:
  /// Keeps the whole frames of an earlier job with the same `signature`, and otherwise starts anew.
  /// While this lives, no other process can open the file.
  Journal(const fs::path& path, const std::string& signature, int keypoints);

  int64_t frames() const { return last_.index + 1; }
  const FramePoses& last() const { return last_; }
  bool finished() const { return finished_; }

  void append(FramePoses frame);
  void finish();

  using Visitor = std::function<void(const FramePoses&)>;
  /// Visits the frames in order. Each position is the median of an odd `window` of frames around
  /// it. The window narrows next to a blank, so blanks stay blank and nothing is carried across.
  void replay(int window, const Visitor& visit) const;

 private:
  bool read(FramePoses& frame) const;
  void write(const FramePoses& frame, int64_t count);

  fs::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  size_t start_, keypoints_;
  FramePoses last_;
  mutable bool finished_ = false;
};

/// What the timestamps say about a video.
struct Timing {
  double frames_per_second = 25;  // the mean, if there are two frames to measure it by
  int64_t gaps = 0;               // intervals of over 1.5 times the usual one
  int64_t first_gap = 0;          // the frame after the first of them
};
Timing timing_of(const Journal& journal);

/// A video's poses, as result files. Each has an entry for every frame.
struct Tracks {
  const Journal& journal;
  const Skeleton& skeleton;
  std::vector<std::string> animals;
  int window = 1;

  using Sink = std::function<void(const std::string&)>;
  /// COCO keypoints: an image for each frame, and an annotation for each animal found.
  void coco(const std::string& video, const Sink& put) const;
  /// frame, time, animal, keypoint, x, y, confidence.
  void tidy_csv(const Sink& put) const;
  /// DeepLabCut's layout, which has no place for times.
  void dlc_csv(const Sink& put) const;
  /// frame, time.
  void times_csv(const Sink& put) const;
};

}  // namespace ppap
