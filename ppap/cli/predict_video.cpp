// ppap predict, on video. OUT/.ppap holds each video's journal, and a receipt for each result that
// says what it was made from.
#include <algorithm>
#include <cstring>
#include <fstream>

#include "data/draw.h"
#include "data/video.h"
#include "ppap/cli/predict.h"
#include "ppap/pose/track.h"
#include "tensor/ranks.h"

namespace ppap::cli {
namespace {

size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

/// Size, date and both ends, as a video may be too large to read each time.
std::string fingerprint(const fs::path& path) {
  constexpr size_t end = 1 << 16;
  const MappedFile file = map_file(path);
  const size_t size = file.bytes.size();
  return fmt::format("{} {} {:x} {:x}", size, fs::last_write_time(path).time_since_epoch().count(),
                     hash_of(file.bytes.substr(0, end)),
                     hash_of(file.bytes.substr(size - std::min(size, end))));
}

/// Videos differ in length, so a rank may have to wait for hours. Meeting now and then tells it
/// that the others are still alive.
class Heartbeat {
 public:
  void beat() {
    if (now() - met_at_ < std::min(20.0, ranks::timeout_seconds() / 4)) return;
    ranks::any(true);
    met_at_ = now();
  }
  static void wait_for_others() {
    while (ranks::any(false)) continue;
  }

 private:
  double met_at_ = now();
};

/// What all videos share.
struct Job {
  const PredictArguments& in;
  const pose::Predictor& predictor;
  const Skeleton& skeleton;
  std::vector<BoxEntry> boxes;
  std::string signature;  // of the model and of every option that changes a pose
  Heartbeat heartbeat;

  double min_score() const { return in.min_score < 0 ? pose::default_min_score : in.min_score; }
};

class VideoJob {
 public:
  VideoJob(Job& job, const fs::path& video, fs::path name, Findings& findings)
      : job_(job),
        in_(job.in),
        video_(video),
        name_(std::move(name)),
        findings_(findings),
        boxes_(own_boxes()),
        signature_(fmt::format("{} video {}\n", job.signature, fingerprint(video))),
        journal_(state_of(in_.out / name_, ".poses"), signature_, job.skeleton.size()) {}

  Json run() {
    const fs::path results = in_.results(name_);
    const int64_t kept = journal_.frames();
    const bool was_finished = journal_.finished();
    if (!was_finished) find_poses();
    const Timing timing = timing_of(journal_);
    const int64_t found = check_poses(timing);

    const Tracks tracks{journal_, job_.skeleton, boxes_.animals, in_.smooth};
    produce_text(results, [&](const Tracks::Sink& put) {
      if (in_.format == "coco") return tracks.coco(name_, put);
      return in_.format == "csv" ? tracks.tidy_csv(put) : tracks.dlc_csv(put);
    });
    if (in_.format == "dlc") {
      produce_text((in_.out / name_) += "_times.csv",
                   [&](const Tracks::Sink& put) { tracks.times_csv(put); });
    }
    Json summary = Json::object({{"video", video_.string()}, {"file", results.string()}});
    if (in_.draw) {
      const fs::path drawn = (in_.drawn() / name_) += name_.extension() == ".mp4" ? "" : ".mp4";
      produce(drawn, fmt::format("cutoff {}", in_.cutoff),
              [&](const fs::path& draft) { draw(draft, timing.frames_per_second); });
      summary.set("drawn", drawn.string());
    }
    summary.set("frames", journal_.frames()).set("found", found).set("gaps", timing.gaps);
    return summary.set("resumed_frame", kept).set("skipped", was_finished && !wrote_);
  }

 private:
  template <class... Args>
  void warn(fmt::format_string<const Args&...> message, const Args&... args) {
    findings_.warnings.push_back(video_.string() + ": " +
                                 fmt::vformat(message, fmt::make_format_args(args...)));
  }

  fs::path state_of(const fs::path& file, const char* ending) const {
    return (in_.out / ".ppap" / file.lexically_relative(in_.out)) += ending;
  }

  VideoBoxes own_boxes() const {
    if (!in_.boxes_from_file()) return {.animals = {"1"}};
    VideoBoxes boxes = boxes_of_video(job_.boxes, in_.boxes, video_, findings_);
    require_input(boxes.identified || in_.smooth == 1,
                  "{}: does not say which animal is which; add an animal column or track_id, or "
                  "leave out --smooth",
                  in_.boxes);
    return boxes;
  }

  std::vector<Sighting> animals_in(const VideoFrame& frame) const {
    const Image& picture = frame.image;
    if (in_.boxes == "track") {
      const auto seen = pose::follow(job_.predictor, picture, journal_.last(), job_.min_score());
      return seen ? std::vector{*seen} : std::vector<Sighting>{};
    }
    const Box whole{0, 0, 1.0 * picture.width, 1.0 * picture.height};
    std::vector<VideoBoxes::Entry> given;
    if (boxes_.frames.contains(frame.index)) {
      given = boxes_.frames.at(frame.index);
    } else if (in_.boxes == "whole") {
      given.push_back({0, 1, whole});
    }
    std::erase_if(given, [&](const auto& entry) { return overlap(entry.box, whole).empty(); });
    std::vector<Box> boxes(given.size());
    for (size_t i = 0; i < given.size(); ++i) boxes[i] = overlap(given[i].box, whole);
    std::vector<Sighting> found = pose::look(job_.predictor, picture, boxes);
    for (size_t i = 0; i < given.size(); ++i) {
      found[i].head.animal = given[i].animal;
      found[i].head.category = given[i].category;
    }
    std::erase_if(found, [&](const Sighting& seen) { return seen.head.score < in_.min_score; });
    return found;
  }

  // Seeking is not exact in every format, so a resumed job decodes past the frames that it has.
  void find_poses() {
    const int64_t claimed = claimed_frames(video_);
    if (journal_.frames() > 0)
      say("{}: carrying on from frame {}", name_.string(), journal_.frames());
    Progress progress(name_, claimed, "frames", journal_.frames());
    VideoReader reader(video_);
    for (VideoFrame frame; reader.read(frame); job_.heartbeat.beat()) {
      if (frame.index < journal_.frames()) continue;
      journal_.append({frame.index, frame.time, animals_in(frame)});
      progress.advance();
    }
    journal_.finish();
    if (!reader.complaint().empty()) warn("may be damaged: {}", reader.complaint());
    if (claimed > 0 && claimed != journal_.frames()) {
      warn("its header says {} frames, but {} were decoded", claimed, journal_.frames());
    }
  }

  /// Warns of what looks wrong, and returns the number of frames that have an animal.
  int64_t check_poses(const Timing& timing) {
    int64_t found = 0;
    journal_.replay(1, [&](const FramePoses& frame) { found += !frame.animals.empty(); });
    if (timing.gaps > 0) {
      warn("has {} gaps in time, the first before frame {}; use the times, not the frame numbers",
           timing.gaps, timing.first_gap);
    }
    if (!boxes_.frames.empty() && boxes_.frames.rbegin()->first >= journal_.frames()) {
      warn("has frames 0 to {}, but {} has a box for frame {}; frames count from 0",
           journal_.frames() - 1, in_.boxes, boxes_.frames.rbegin()->first);
    }
    if (found == 0 && in_.boxes == "track") {
      warn("no pose scored {} or more; lower --min-score, or give --boxes", job_.min_score());
    }
    return found;
  }

  /// Has `make` write a draft of `file`, unless the file is still what the same job made.
  void produce(const fs::path& file, const std::string& options,
               const std::function<void(const fs::path&)>& make) {
    const fs::path receipt = state_of(file, ".made"), draft = fs::path(file) += ".part";
    const auto made_from = [&] {
      return fmt::format("{}smooth {} {}\n{}\n", signature_, in_.smooth, options,
                         fingerprint(file));
    };
    if (fs::exists(file)) {
      if (fs::exists(receipt) && map_file(receipt).bytes == made_from()) return;
      warn("replaced {}, as the model, the video, an option or that file has changed",
           file.string());
    }
    fs::create_directories(file.parent_path());
    fs::remove(draft);  // the encoder of a killed job may still be writing to it
    make(draft);
    fs::rename(draft, file);
    write_file(receipt, made_from());
    wrote_ = true;
  }

  void produce_text(const fs::path& file, const std::function<void(const Tracks::Sink&)>& write) {
    produce(file, "", [&](const fs::path& draft) {
      std::ofstream stream(draft, std::ios::binary);
      write([&](const std::string& text) { stream << text; });
      stream.close();
      require(stream.good(), "{}: cannot be written: {}", file.string(), std::strerror(errno));
    });
  }

  void draw(const fs::path& file, double frames_per_second) {
    Progress progress("draw " + name_.string(), journal_.frames(), "frames");
    VideoReader reader(video_);
    VideoFrame frame;
    std::optional<VideoWriter> writer;
    journal_.replay(in_.smooth, [&](const FramePoses& poses) {
      require_input(reader.read(frame), "{}: changed while it was read", video_.string());
      if (!writer) writer.emplace(file, frame.image.width, frame.image.height, frames_per_second);
      for (const Sighting& seen : poses.animals) {
        draw_pose(frame.image, seen.pose, job_.skeleton, in_.cutoff);
      }
      writer->write(frame.image);
      progress.advance();
      job_.heartbeat.beat();
    });
    if (writer) writer->finish();
  }

  Job& job_;
  const PredictArguments& in_;
  fs::path video_, name_;
  Findings& findings_;
  VideoBoxes boxes_;
  std::string signature_;
  Journal journal_;
  bool wrote_ = false;
};

}  // namespace

std::vector<Json> predict_videos(const PredictArguments& in, const std::vector<fs::path>& videos,
                                 const pose::SavedModel& saved, const pose::Model& model,
                                 DType dtype, Findings& findings) {
  Job job{in, *model, saved.skeleton};
  std::string boxes = in.boxes;
  if (in.boxes_from_file()) {
    job.boxes = read_boxes(in.boxes);
    boxes = fmt::format("{:x}", hash_of(map_file(in.boxes).bytes));
    require_input(videos.size() == 1 || !std::ranges::contains(job.boxes, "", &BoxEntry::video),
                  "{}: does not say which video each box is in; add a video column, or give one "
                  "video at a time",
                  in.boxes);
  }
  job.signature = fmt::format(
      "ppap poses 1 model {:x} {} flip {} sample {} seed {} boxes {} min {}",
      hash_of(map_file(saved.weights.name).bytes), in.model.predict.int8 ? "int8" : name_of(dtype),
      saved.config.flip_test, saved.config.sample_at_test, in.model.seed, boxes, in.min_score);

  const std::vector<fs::path> names = short_names(videos);
  std::vector<Json> own;
  for (size_t i = ranks::rank(); i < videos.size(); i += ranks::count()) {
    try {
      own.push_back(VideoJob(job, videos[i], names[i], findings).run());
    } catch (const InputError& error) {
      findings.problems.emplace_back(error.what());
    }
    job.heartbeat.beat();
  }
  Heartbeat::wait_for_others();

  std::vector<Json> summaries;
  for (const std::string& text : ranks::gather(Json(own).dump())) {
    const Json theirs = Json::parse(text, "a rank's summary");
    summaries.append_range(theirs.items());
  }
  return summaries;
}

}  // namespace ppap::cli
