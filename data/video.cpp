#include "data/video.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

#include "data/paths.h"
#include "data/text.h"
#include "tensor/error.h"

namespace ppap {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File owned(FILE* file) {
  require(file != nullptr, "cannot start ffmpeg: {}", std::strerror(errno));
  return {file, std::fclose};
}

std::string read_line(FILE* file) {
  std::array<char, 1024> line{};
  return std::fgets(line.data(), line.size(), file) ? std::string(text::trimmed(line.data())) : "";
}

// With this prefix, no name is taken for an option or a protocol.
std::string as_url(const fs::path& path) { return "file:" + path.string(); }

}  // namespace

/// A running ffmpeg or ffprobe, which ends with this object.
class Ffmpeg {
 public:
  static constexpr int kTimes = 3;  // the descriptor that timestamps are printed to

  /// `pipes` are the program's descriptors to connect: 0 to write to, and others to read from.
  Ffmpeg(const char* program, const std::vector<std::string>& arguments,
         std::initializer_list<int> pipes) {
    std::vector<const char*> words{program, "-loglevel", "error"};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    words.push_back(nullptr);

    std::vector<std::pair<int, File>> theirs;
    for (const int descriptor : pipes) {
      std::array<int, 2> ends{};
      require(pipe2(ends.data(), O_CLOEXEC) == 0, "cannot make a pipe: {}", std::strerror(errno));
      File ours = owned(fdopen(ends[0], "r")), other = owned(fdopen(ends[1], "w"));
      if (descriptor == STDIN_FILENO) ours.swap(other);
      pipes_.emplace(descriptor, std::move(ours));
      theirs.emplace_back(descriptor, std::move(other));
    }
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, fileno(messages_.get()), STDERR_FILENO);
    for (const auto& [descriptor, end] : theirs) {
      posix_spawn_file_actions_adddup2(&files, fileno(end.get()), descriptor);
    }
    const int error =
        posix_spawnp(&id_, program, &files, nullptr, const_cast<char**>(words.data()), environ);
    posix_spawn_file_actions_destroy(&files);
    require_input(error == 0, "video needs the {} program, which did not start: {}; install ffmpeg",
                  program, std::strerror(error));
  }
  Ffmpeg(const Ffmpeg&) = delete;
  ~Ffmpeg() {
    if (id_ > 0) kill(id_, SIGKILL);
    succeeds();
  }

  FILE* operator[](int descriptor) const { return pipes_.at(descriptor).get(); }

  /// Closes the pipes and waits for the end.
  bool succeeds() {
    pipes_.clear();
    if (id_ > 0) waitpid(std::exchange(id_, 0), &status_, 0);
    return status_ == 0;
  }

  /// The first message, without the "[h264 @ 0x55d0] " or "file:NAME: " before it.
  std::string complaint(const fs::path& path) const {
    std::fseek(messages_.get(), 0, SEEK_SET);
    std::string line = read_line(messages_.get());
    const std::string name = as_url(path) + ": ";
    if (line.starts_with(name)) line.erase(0, name.size());
    while (line.starts_with('[') && line.contains("] ")) line.erase(0, line.find("] ") + 2);
    return line.empty() && status_ != 0 ? "ffmpeg was stopped" : line;
  }

 private:
  File messages_ = owned(std::tmpfile());
  std::map<int, File> pipes_;
  pid_t id_ = 0;
  int status_ = -1;
};

bool is_video_name(const fs::path& path) {
  return !is_hidden(path) &&
         has_extension(
             path,
             ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .mts .m2ts .ts .wmv .asf .flv "
             ".3gp .ogv .mxf .mjpg .mjpeg .mj2 .h264 .264 .h265 .hevc .y4m .nut .dv .vob");
}

// Frames come as PPM pictures, which carry their size, and their times in microseconds come through
// a second pipe. The metadata filter prints only frames that have a key, so each is given one.
VideoReader::VideoReader(const fs::path& path) : path_(path) {
  const std::string filters = fmt::format(
      "settb=AVTB,metadata=add:key=ppap:value=1,metadata=print:key=ppap:direct=1:file='pipe\\:{}'",
      Ffmpeg::kTimes);
  decoder_.reset(new Ffmpeg("ffmpeg", {"-nostdin",    "-protocol_whitelist",
                                       "file",        "-i",
                                       as_url(path),  "-map",
                                       "0:V:0",       "-vf",
                                       filters,       "-vsync",
                                       "passthrough", "-enc_time_base",
                                       "1:1000000",   "-pix_fmt",
                                       "rgb24",       "-c:v",
                                       "ppm",         "-threads",
                                       "1",           "-f",
                                       "image2pipe",  "pipe:1"},
                            {STDOUT_FILENO, Ffmpeg::kTimes}));
}

bool VideoReader::read(VideoFrame& frame) {
  Ffmpeg& decoder = *decoder_;
  FILE* pictures = decoder[STDOUT_FILENO];
  int width = 0, height = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): ffmpeg prints ints
  if (std::fscanf(pictures, "P6 %d %d 255", &width, &height) == 2 && std::fgetc(pictures) == '\n') {
    require_input(width > 0 && height > 0 && 1.0 * width * height <= 250e6,
                  "{}: frames of {} x {} pixels are past the limit of 250 megapixels",
                  path_.string(), width, height);
    Image& image = frame.image;
    if (image.width != width || image.height != height) image = Image(width, height);
    if (std::fread(image.pixels.data(), image.pixels.size(), 1, pictures) == 1) {
      int64_t microseconds = 0;
      const std::string line = read_line(decoder[Ffmpeg::kTimes]);
      read_line(decoder[Ffmpeg::kTimes]);  // the key
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): ffmpeg prints an int64_t
      require_input(std::sscanf(line.c_str(), "frame:%*d pts:%" SCNd64, &microseconds) == 1,
                    "{}: frame {} has no timestamp; convert the video to MP4", path_.string(),
                    count_);
      frame.index = count_++;
      frame.time = microseconds / 1e6;
      return true;
    }
  }
  const bool ended_well = decoder.succeeds();
  require_input(count_ > 0, "{}: is not a video that ffmpeg can read: {}", path_.string(),
                complaint().empty() ? "it has no frames" : complaint());
  require_input(ended_well, "{}: decoding failed after {} frames: {}", path_.string(), count_,
                complaint());
  return false;
}

std::string VideoReader::complaint() const { return decoder_->complaint(path_); }

int64_t claimed_frames(const fs::path& path) {
  const Ffmpeg probe("ffprobe",
                     {"-protocol_whitelist", "file", "-select_streams", "V:0", "-show_entries",
                      "stream=nb_frames", "-of", "csv=p=0", "-i", as_url(path)},
                     {STDOUT_FILENO});
  return std::strtoll(read_line(probe[STDOUT_FILENO]).c_str(), nullptr, 10);
}

VideoWriter::VideoWriter(const fs::path& path, int width, int height, double frames_per_second)
    : path_(path) {
  std::signal(SIGPIPE, SIG_IGN);  // an encoder that fails must give its message, not end us
  encoder_.reset(new Ffmpeg("ffmpeg",
                            {"-y",
                             "-f",
                             "rawvideo",
                             "-pix_fmt",
                             "rgb24",
                             "-video_size",
                             fmt::format("{}x{}", width, height),
                             "-framerate",
                             fmt::format("{:.3f}", frames_per_second),
                             "-i",
                             "pipe:0",
                             "-vf",
                             "pad=ceil(iw/2)*2:ceil(ih/2)*2",
                             "-pix_fmt",
                             "yuv420p",
                             "-q:v",
                             "3",
                             "-f",
                             "mp4",
                             as_url(path)},
                            {STDIN_FILENO}));
}

void VideoWriter::write(const Image& image) {
  FILE* input = (*encoder_)[STDIN_FILENO];
  if (std::fwrite(image.pixels.data(), image.pixels.size(), 1, input) == 1) return;
  finish();
  fail("{}: ffmpeg stopped before the last frame", path_.string());
}

void VideoWriter::finish() {
  const bool ended_well = encoder_->succeeds();
  require(ended_well, "{}: cannot be written: {}", path_.string(), encoder_->complaint(path_));
}

}  // namespace ppap
