// Video, boxes and tracking.
#include "data/video.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "data/boxes.h"
#include "data/csv.h"
#include "data/json.h"
#include "data/tracks.h"
#include "tests/pose/animals.h"

namespace ppap::test {
namespace {

/// Runs ffmpeg on the test's own files.
bool ffmpeg(const std::string& arguments) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  return std::system(("ffmpeg -nostdin -loglevel error -y " + arguments).c_str()) == 0;
}
#define SKIP_WITHOUT_FFMPEG() \
  if (!ffmpeg("-version > /dev/null 2>&1")) SKIP("ffmpeg is absent")

/// A test card at 10 frames a second.
fs::path card(const fs::path& path, int frames, const std::string& options = "") {
  REQUIRE(ffmpeg(fmt::format("-f lavfi -i testsrc=s=64x48:r=10:d={} {} -pix_fmt yuv420p '{}'",
                             frames / 10.0, options, path.string())));
  return path;
}

std::vector<VideoFrame> frames_of(const fs::path& path) {
  std::vector<VideoFrame> frames;
  VideoReader reader(path);
  for (VideoFrame frame; reader.read(frame);) frames.push_back(frame);
  return frames;
}

std::vector<std::vector<std::string>> rows_of(const fs::path& path) {
  const std::string all = text_of(path);
  std::vector<std::vector<std::string>> rows;
  for (const std::string_view line : text::split(all, "\n")) rows.push_back(csv::cells(line));
  return rows;
}

fs::path tracker() { return fixture("lab/tracker.safetensors"); }

/// A model that costs next to nothing, on whole frames.
Words quick(const fs::path& out) {
  return {"predict", fixture("pose/model-v1.safetensors"), "--out", out, "--boxes", "whole"};
}

Json first_video(const Words& command) { return ppap(command).json()["videos"].items().at(0); }

TEST_CASE("every decoded frame has a row with its own time, and gaps are reported") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const fs::path video =
      card(folder / "a.mkv", 10, "-vf 'select=not(between(n\\,4\\,6))' -vsync passthrough");
  const Outcome outcome = ppap(quick(folder.path) + Words{video, "--format", "dlc"});
  CHECK(outcome.json()["videos"].items().at(0)["gaps"].integer(0) == 1);
  CHECK_CONTAINS(outcome.err, "before frame 4");
  CHECK(text_of(folder / "a.mkv_times.csv") ==
        "frame,time\n0,0.000000\n1,0.100000\n2,0.200000\n3,0.300000\n4,0.700000\n5,0.800000\n"
        "6,0.900000\n");
  const auto rows = rows_of(folder / "a.mkv_dlc.csv");
  REQUIRE(rows.size() == 3 + 7);
  CHECK(rows[0][0] + rows[1][0] + rows[2][0] + rows[9][0] == "scorerbodypartscoords6");

  // A recording that was cut off still claims all its frames.
  const fs::path cut = card(folder / "cut.avi", 40, "-c:v mjpeg");
  fs::resize_file(cut, fs::file_size(cut) / 2);
  const Outcome shorter = ppap(quick(folder.path) + Words{cut});
  CHECK_CONTAINS(shorter.err, "header says 40 frames");
  CHECK(json::read(folder / "cut.avi.json")["images"].items().size() == frames_of(cut).size());
}

TEST_CASE("a rotation tag turns the frames, and the drawn video stays upright") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const fs::path plain = card(folder / "plain.mp4", 3), turned = folder / "turned.mp4";
  // The track header's matrix, in 16.16 numbers, set to a quarter turn clockwise as phones write
  // it.
  std::string bytes = text_of(plain);
  const std::string matrix("\0\0\0\0\0\1\0\0\0\0\0\0\xff\xff\0\0\0\0\0\0", 20);
  write_file(turned, bytes.replace(bytes.rfind("tkhd") + 44, matrix.size(), matrix));

  const Image stored = frames_of(plain)[0].image;
  ppap(quick(folder.path) + Words{turned, "--draw", "--cutoff", "1"}).json();
  for (const fs::path& path : {turned, folder / "drawn/turned.mp4"}) {
    const std::vector<VideoFrame> frames = frames_of(path);
    REQUIRE(frames.size() == 3);
    const Image& upright = frames[0].image;
    REQUIRE(upright.width == 48);
    double error = 0;
    for (int y = 0; y < 48; ++y) {
      for (int x = 0; x < 64; ++x) error += std::abs(stored.at(x, y)[1] - upright.at(47 - y, x)[1]);
    }
    CHECK(error / (48 * 64) < 10);
  }
}

TEST_CASE("a video ten times as long takes the same memory") {
  SKIP_WITHOUT_FFMPEG();
#ifdef __SANITIZE_ADDRESS__
  SKIP("the sanitizer holds on to freed memory");
#endif
  const TempDir folder;
  const auto peak_kib = [&](int frames) {
    const fs::path video = card(folder / fmt::format("{}.avi", frames), frames);
    int64_t peak = 0;
    ppap(quick(folder.path) + Words{video, "--format", "csv", "--smooth", "5"}, [&](int process) {
      const std::string status = fmt::format("/proc/{}/status", process);
      for (bool alive = true; alive; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
        FILE* file = std::fopen(status.c_str(), "r");
        alive = false;
        for (char line[256]; std::fgets(line, sizeof line, file);) {
          // Not VmHWM: the libraries' resident pages vary by a megabyte between equal runs.
          const std::string_view key = "RssAnon:";
          if (!std::string_view(line).starts_with(key)) continue;
          peak = std::max<int64_t>(peak, std::strtol(line + key.size(), nullptr, 10));
          alive = true;
        }
        std::fclose(file);
      }
    }).json();
    return peak;
  };
  // Holding the frames would take 16 MB more, and holding the rows over 1 MB.
  const int64_t brief = peak_kib(200), lengthy = peak_kib(2000);
  CHECK(brief > 0);
  CHECK(lengthy < brief + 500);
}

TEST_CASE("a video is skipped only while model, input, options and output are the same") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const fs::path video = card(folder / "a.mp4", 4), out = folder / "out";
  const Words command = quick(out) + Words{video};
  const auto skips = [](const Words& words) { return first_video(words)["skipped"].boolean(true); };
  write_file(out / "a.mp4.json", "another tool's results");
  CHECK(!skips(command));
  const std::string first = text_of(out / "a.mp4.json");
  CHECK(skips(command));
  fs::resize_file(out / "a.mp4.json", 10);
  CHECK(!skips(command));
  CHECK(text_of(out / "a.mp4.json") == first);

  // Smoothing needs no new prediction, but the flip test, another model and another video do.
  CHECK(first_video(command + Words{"--smooth", "3"})["resumed_frame"].integer(0) == 4);
  CHECK(text_of(out / "a.mp4.json") != first);
  Words other = command + Words{"--no-flip"};
  CHECK(first_video(other)["resumed_frame"].integer(-1) == 0);
  other[1] = tracker();
  CHECK(!skips(other));
  card(video, 5);
  CHECK(first_video(other)["frames"].integer(0) == 5);
}

TEST_CASE("awkward names stay names, and a bad file does not stop the rest") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const fs::path model = fixture("pose/model-v1.safetensors"), video = card(folder / "a.mp4", 2);
  const Words names{"-i 'a' \"b\" $(x); %d.mp4", "concat:a.mp4", "é/a.mp4"};
  fs::create_directory(folder / "é");
  for (const fs::path& name : names) fs::copy(video, folder / name);
  write_file(folder / "bad.mp4", "not a video");

  const fs::path home = fs::current_path();
  fs::current_path(folder.path);
  const Outcome outcome = run_ppap(Words{"predict", "--threads", "1", "--boxes", "whole", "--draw",
                                         "--out=-o ut", "--", model, "bad.mp4", "gone.mp4"} +
                                   names);
  fs::current_path(home);
  CHECK(outcome.status == 2);
  CHECK_CONTAINS(outcome.err, "bad.mp4: is not a video");
  CHECK_CONTAINS(outcome.err, "gone.mp4: no such file");
  for (const fs::path& name : names) {
    const json::Document results = json::read((folder / "-o ut" / name) += ".json");
    CHECK(results["images"].items()[1]["video"].string() == name.string());
    CHECK(frames_of(folder / "-o ut/drawn" / name).size() == 2);
  }
}

TEST_CASE("ranks divide videos and pictures, and give one process's results") {
  SKIP_WITHOUT_FFMPEG();
  if (as_ranks(2).empty()) SKIP("built without MPI");
  const TempDir folder;
  const fs::path in = folder / "in";
  for (int i = 0; i < 3; ++i) {
    write_image(in / fmt::format("{}.png", i), generate_animal(1, i).image);
    card(in / fmt::format("{}.mp4", i), 2 + i);
  }
  const Words command{"predict", tracker(), in, "--threads", "1", "--json", "--out"};
  run_ppap(command + Words{folder / "one"}).json();
  CHECK(run_ppap(command + Words{folder / "two"}, as_ranks(2)).json()["videos"].items().size() ==
        3);
  for (const char* name : {"predictions.json", "0.mp4.json", "1.mp4.json", "2.mp4.json"}) {
    CHECK(text_of(folder / "one" / name) == text_of(folder / "two" / name));
  }
}

/// An animal that covers a tenth of the frame crosses it, leaves, and comes back elsewhere.
struct Crossing {
  static constexpr int kWidth = 480, kHeight = 360;

  Crossing(const fs::path& path, int animal, int frames) {
    VideoWriter writer(path, kWidth, kHeight, 25);
    std::string rows = "frame,x,y,width,height\n";
    for (int i = 0; i < frames; ++i) {
      const double t = 1.0 * i / frames;
      const Point centre = t < 0.6 ? Point{110 + 950 * t, 200 + 30 * std::sin(12 * t)}
                                   : Point{-170 + 1300 * (t - 0.6), 250};
      GeneratedAnimal& shot =
          shots.emplace_back(generate_animal(7, animal, Stage{kWidth, kHeight, 0.1, centre}));
      writer.write(std::exchange(shot.image, {}));
      const auto [x, y, width, height] = shot.box;
      if (shown(i) > 0.999) rows += fmt::format("{},{},{},{},{}\n", i, x, y, width, height);
    }
    writer.finish();
    write_file(fs::path(path).replace_extension("csv"), rows);
  }
  double shown(int frame) const {
    return overlap(shots[frame].box, {0, 0, kWidth, kHeight}).area() / shots[frame].box.area();
  }

  std::vector<GeneratedAnimal> shots;
};

// PPAP_TEST_TRACKER names another model of generated animals, such as the demo's, for a longer run.
TEST_CASE("track is as exact as true boxes, and blank while the animal is away") {
  SKIP_WITHOUT_FFMPEG();
  const char* other = std::getenv("PPAP_TEST_TRACKER");
  const int animals = other ? 7 : 2, frames = other ? 100 : 40;
  const TempDir folder;
  std::array<int, 2> hits{};
  int points = 0, away = 0, ghosts = 0;
  for (int animal = 0; animal < animals; ++animal) {
    const Crossing crossing(folder / "a.mp4", animal, frames);
    for (const int tracks : {0, 1}) {
      ppap({"predict", other ? other : tracker(), folder / "a.mp4", "--out", folder / "out",
            "--format", "dlc", "--boxes", tracks ? "track" : folder / "a.csv"})
          .json();
      const auto rows = rows_of(folder / "out/a.mp4_dlc.csv");
      REQUIRE(rows.size() == 3 + frames);
      for (int i = 0; i < frames; ++i) {
        const auto& [image, pose, box, species] = crossing.shots[i];
        const std::vector<std::string>& row = rows[3 + i];
        away += tracks && crossing.shown(i) == 0;
        ghosts += crossing.shown(i) == 0 && row.size() > 1;
        if (crossing.shown(i) <= 0.999) continue;
        points += tracks * pose.size();
        for (size_t k = 0; k < pose.size() && row.size() > 1; ++k) {
          const Point gap = Point{std::stod(row[1 + 3 * k]), std::stod(row[2 + 3 * k])} - pose[k];
          hits[tracks] += std::hypot(gap.x, gap.y) < 0.05 * box.longer_side();
        }
      }
    }
  }
  const double given = 1.0 * hits[0] / points, tracked = 1.0 * hits[1] / points;
  MESSAGE(fmt::format("PCK {:.3f} from true boxes and {:.3f} tracked; {} ghosts in {} empty frames",
                      given, tracked, ghosts, away));
  CHECK(given > 0.7);
  CHECK(tracked > given - 0.05);
  CHECK(away > 0);
  CHECK(ghosts == 0);
}

TEST_CASE("a job that was cut off at any byte carries on to the same results") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const Crossing crossing(folder / "a.mp4", 0, 16);
  const Words command{"predict", tracker(), folder / "a.mp4", "--out", folder.path};
  ppap(command).json();
  const fs::path results = folder / "a.mp4.json", journal = folder / ".ppap/a.mp4.poses";
  const std::string whole = text_of(results);
  for (const double share : {0.33, 0.62}) {
    fs::remove(results);
    fs::resize_file(journal, share * fs::file_size(journal));
    const int64_t kept = first_video(command)["resumed_frame"].integer(0);
    CHECK((kept > 0 && kept < 16));
    CHECK(text_of(results) == whole);
  }
}

TEST_CASE("smoothing takes medians, and does not reach across a blank") {
  const TempDir folder;
  Journal journal(folder / "journal", "test", 1);
  for (const double x : {1, 9, 3, 4, 0, 50, 70, 60}) {
    const Sighting seen{.pose = {{{x, -x}, 0.5}}};
    journal.append({journal.frames(), 0, std::vector(x > 0 ? 1 : 0, seen)});
  }
  journal.finish();
  std::vector<double> found;
  journal.replay(3, [&](const FramePoses& frame) {
    found.push_back(frame.animals.empty() ? 0 : frame.animals[0].pose[0].x);
  });
  CHECK(found == std::vector<double>{1, 3, 4, 4, 0, 50, 60, 60});
  CHECK_CONTAINS(message_of([&] { Journal(folder / "journal", "test", 1); }), "another ppap");
}

TEST_CASE("boxes are read alike from CSV as people save it, and from COCO") {
  const TempDir folder;
  const auto read = [&](const char* name, const std::string& text) {
    write_file(folder / name, text);
    Findings findings;
    return boxes_of_video(read_boxes(folder / name), name, "cam/a.mp4", findings);
  };
  for (const VideoBoxes& boxes :
       {read("a.csv", "frame,x,y,width,height\n2,,,,\n3,1.5,2,10,20\n"),
        read("b.csv", "\xEF\xBB\xBFTitle\r\n\r\nFrame;X1;Y1;X2;Y2\r\n;;\r\n3;1,5;2;11,5;22\r\n"),
        read("c.csv", ",x,y,h,w,video\nimg003.png,1.5,2,20,10,a.mp4\nimg004.png,1,1,9,9,b.mp4"),
        read("d.json", R"([{"image_id": 3, "bbox": [1.5, 2, 10, 20]}])")}) {
    REQUIRE(boxes.frames.size() == 1);
    CHECK(boxes.frames.at(3).at(0).box == Box{1.5, 2, 10, 20});
  }
  const auto error = [&](const char* text) { return message_of([&] { read("e.csv", text); }); };
  CHECK_CONTAINS(error("frame,x,y,w,h\n0,1,one,3,4"), "line 2: column 3");
  CHECK_CONTAINS(error("0,1,2,3,4"), "header row");
  CHECK_CONTAINS(error("frame,x,y,w,h\n0,0.1,0.1,0.5,0.5"), "in pixels");
  CHECK_CONTAINS(error("frame,x,y,w,h,animal\n0,1,2,3,4,a\n0,1,2,3,4,a"), "two boxes");
}

TEST_CASE("several animals keep their names and columns") {
  SKIP_WITHOUT_FFMPEG();
  const TempDir folder;
  const fs::path boxes = folder / "boxes.csv";
  write_file(boxes, "frame,animal,x,y,w,h\n0,=SUM(A1),0,0,30,30\n0,b,30,9,30,30\n2,b,30,9,30,30\n");
  Words command = quick(folder.path) + Words{card(folder / "a.mp4", 3), "--format", "dlc"};
  command[5] = boxes;
  ppap(command).json();
  const auto rows = rows_of(folder / "a.mp4_dlc.csv");
  REQUIRE(rows.size() == 4 + 3);
  CHECK(rows[1][1] + rows[1].back() == "'=SUM(A1)b");
  CHECK(rows[5].size() == 1);
  CHECK(rows[6][1].empty());
  CHECK(rows[6].size() == rows[0].size());

  write_file(boxes, "frame,x,y,w,h\n0,0,0,30,30\n0,30,9,30,30\n");
  CHECK_CONTAINS(refusal(command + Words{"--smooth", "3"}), "which animal is which");
}

}  // namespace
}  // namespace ppap::test
