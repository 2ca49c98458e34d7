// Video, through the ffmpeg and ffprobe programs. They start without a shell, and may open only
// local files. A video that cannot be read throws InputError.
#pragma once

#include <memory>
#include <string>

#include "data/image.h"

namespace ppap {

class Ffmpeg;

/// Whether the name is that of a video, and not of a hidden file.
bool is_video_name(const fs::path& path);

struct VideoFrame {
  int64_t index = -1;  // from 0, counting decoded frames
  double time = 0;     // seconds from the start of the file
  Image image;         // upright, as a player shows it
};

/// Gives every frame that decodes, once: none is dropped or repeated to even out the rate.
class VideoReader {
 public:
  explicit VideoReader(const fs::path& path);

  /// Replaces `frame` with the next one. False at the end.
  bool read(VideoFrame& frame);
  /// At the end, the first thing that ffmpeg complained of, if any.
  std::string complaint() const;

 private:
  fs::path path_;
  std::shared_ptr<Ffmpeg> decoder_;
  int64_t count_ = 0;
};

/// The number of frames that the header claims, or 0. It may be wrong.
int64_t claimed_frames(const fs::path& path);

/// Writes MP4 at a constant rate. Odd sides grow by one pixel.
class VideoWriter {
 public:
  VideoWriter(const fs::path& path, int width, int height, double frames_per_second);

  void write(const Image& image);
  /// The file is whole only after this.
  void finish();

 private:
  fs::path path_;
  std::shared_ptr<Ffmpeg> encoder_;
};

}  // namespace ppap
