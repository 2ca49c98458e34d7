// Files of boxes from a detector or a tracker: COCO annotations or detections, or CSV.
#pragma once

#include <map>
#include <optional>

#include "data/findings.h"
#include "data/geometry.h"
#include "tensor/file.h"

namespace ppap {

struct BoxEntry {
  std::string place;                   // in the file, for messages
  std::string picture, video, animal;  // names, where the file gives them
  std::optional<int64_t> image_id, frame;
  int64_t category = 1;
  Box box;  // may be empty
};

/// Crowds and blank rows are left out.
std::vector<BoxEntry> read_boxes(const fs::path& path);

/// The boxes of one video.
struct VideoBoxes {
  struct Entry {
    int animal;  // an index into `animals`
    int64_t category;
    Box box;
  };
  std::map<int64_t, std::vector<Entry>> frames;
  std::vector<std::string> animals;
  /// False if several animals are only numbered in the order that each frame lists them.
  bool identified = true;
};

/// Those of `entries`, from the file `source`, that name `video` or no video at all.
VideoBoxes boxes_of_video(const std::vector<BoxEntry>& entries, const fs::path& source,
                          const fs::path& video, Findings& findings);

}  // namespace ppap
