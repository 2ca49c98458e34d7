// Crops, heatmap coding, batches and generated animals.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>

#include "data/animals.h"
#include "data/crop.h"
#include "data/draw.h"
#include "data/image_cache.h"
#include "data/loader.h"
#include "tests/support.h"

namespace ppap::test {
namespace {

double distance(Point a, Point b) { return std::hypot(a.x - b.x, a.y - b.y); }

using Heatmap = std::vector<float>;

Heatmap target(const CropConfig& config, Point in_crop) {
  const Point centre = config.target_centre(in_crop);
  const int n = config.heatmap_size;
  Heatmap map(n * n);
  for (int y = 0; y < n; ++y) {
    for (int x = 0; x < n; ++x) {
      const double far = std::max(std::abs(x - std::trunc(centre.x + 0.5)),
                                  std::abs(y - std::trunc(centre.y + 0.5)));
      if (far <= config.target_radius())
        map[y * n + x] =
            std::exp(-std::pow(distance({1.0 * x, 1.0 * y}, centre) / config.sigma, 2) / 2);
    }
  }
  return map;
}

Keypoint decode(const CropConfig& config, const Heatmap& map, const Frame& frame) {
  const int n = config.heatmap_size, top = std::ranges::max_element(map) - map.begin();
  std::vector<float> window;
  for (int y = top / n - 7; y <= top / n + 7; ++y) {
    for (int x = top % n - 7; x <= top % n + 7; ++x)
      window.push_back(x < 0 || y < 0 || x >= n || y >= n ? 0 : map[y * n + x]);
  }
  return config.decode(top % n, top / n, window, frame);
}

// The largest error along an axis, in cells, of encoding and then decoding interior points.
double round_trip(const CropConfig& config, bool flip_test) {
  const int n = config.heatmap_size;
  Rng rng(5);
  double worst = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const Frame frame =
        config.frame({rng.uniform(0, 99), rng.uniform(0, 99), rng.uniform(30, 500), 200});
    const Point point =
        frame.centre + frame.side * Point{rng.uniform(-0.2, 0.2), rng.uniform(-0.2, 0.2)};
    const Point in_crop = config.to_crop(frame)(point);
    Heatmap map = target(config, in_crop);
    const Heatmap mirrored = target(config, {config.size - 1 - in_crop.x, in_crop.y});
    for (int i = 0; flip_test && i < n * n; ++i) {
      map[i] =
          (map[i] + mirrored[i / n * n + n - 1 - std::max(0, i % n - config.flip_shift())]) / 2;
    }
    const Point error = n / frame.side * (decode(config, map, frame) - point);
    worst = std::max({worst, std::abs(error.x), std::abs(error.y)});
  }
  return worst;
}

TEST_CASE("keypoints survive encoding and decoding") {
  CHECK(round_trip({.coding = Coding::plain}, false) <= 0.5);
  CHECK(round_trip({.coding = Coding::plain}, true) <= 0.75);
  CHECK(round_trip({.coding = Coding::dark}, false) < 0.005);
  for (const bool flip_test : {false, true}) {
    CHECK(round_trip({.coding = Coding::udp}, flip_test) < 0.005);
    CHECK(round_trip({.size = 128, .heatmap_size = 32, .coding = Coding::udp, .sigma = 1.5},
                     flip_test) < 0.02);
  }
}

TEST_CASE("decoding at the edge, and of a map with no peak") {
  const Frame frame{{128, 128}, 256};
  CHECK(decode({}, Heatmap(64 * 64, -1), frame) == Keypoint{{-4, -4}, -1});
  Heatmap map(64 * 64);
  map[10 * 64 + 20] = 1;
  map[10 * 64 + 21] = map[9 * 64 + 20] = 0.5;
  CHECK(decode({}, map, frame) == Keypoint{{81, 39}, 1});
  // The mirrored blur leaves a corner's Gaussian whole. Replicating the edge then makes the slope
  // half of the curvature, so UDP steps half a cell outwards.
  const CropConfig udp{.coding = Coding::udp};
  const Point corner = 63.0 / 256 * decode(udp, target(udp, {255, 255}), frame);
  CHECK(distance(corner, {63.5, 63.5}) < 1e-3);
}

// One generated animal, with a white dot on each keypoint.
PoseSet dotted_animal(Image& image) {
  const GeneratedAnimal animal = generate_animal(0, 1);
  image = Image(animal.image.width, animal.image.height);
  for (const Keypoint& point : animal.pose) {
    for (int dy = -2; dy <= 2; ++dy)
      std::fill_n(image.at(std::lround(point.x) - 2, std::lround(point.y) + dy), 15, 255);
  }
  return {.skeleton = generated_skeleton(),
          .images = {{.width = image.width, .height = image.height}},
          .instances = {{.box = animal.box, .pose = animal.pose}}};
}

TEST_CASE("augmented points follow the pixels, and mirroring swaps the sides") {
  Image image;
  PoseSet set = dotted_animal(image);
  set.instances[0].pose[6] = {};
  const CropConfig crop{.size = 128, .heatmap_size = 32, .coding = Coding::udp};
  int mirrored = 0, rotated = 0;
  for (int epoch = 0; epoch < 200; ++epoch) {
    const Sample sample = training_sample(set, 0, image, crop, {}, 7, epoch);
    mirrored += sample.frame.mirrored;
    rotated += sample.frame.degrees != 0;
    CHECK(std::abs(sample.frame.degrees) <= 80);
    CHECK(sample.weights[sample.frame.mirrored ? 8 : 6] == 0);
    const Point paw =
        crop.to_crop(sample.frame)(set.instances[0].pose[sample.frame.mirrored ? 9 : 7]);
    CHECK(distance({sample.points[14], sample.points[15]}, paw) < 1e-3);
    CHECK(distance({sample.centres[14], sample.centres[15]}, 31.0 / 127 * paw) < 1e-3);
    const double outside = std::max({-paw.x, -paw.y, paw.x - 127, paw.y - 127});
    if (outside < 0) CHECK(sample.crop.at(std::lround(paw.x), std::lround(paw.y))[0] > 128);
    if (outside < 20 || outside > 36) CHECK(sample.weights[7] == (outside < 20));
  }
  CHECK(std::abs(mirrored - 100) < 25);
  CHECK(std::abs(rotated - 120) < 25);
  CHECK(training_sample(set, 0, image, crop, {}, 7, 3).crop ==
        training_sample(set, 0, image, crop, {}, 7, 3).crop);

  set.skeleton.mirror = false;
  const double side = crop.frame(set.crop_box(0)).side;
  for (int epoch = 0; epoch < 30; ++epoch) {
    const Frame frame = training_sample(set, 0, image, crop, Augmentation::light(), 7, epoch).frame;
    CHECK(!frame.mirrored);
    CHECK(std::abs(frame.side / side - 1) < 0.2 + 1e-9);
  }
}

TEST_CASE("half-body crops frame the upper points 69% of the time") {
  Image image;
  const PoseSet set = dotted_animal(image);
  Pose upper;
  for (const int k : set.skeleton.upper_body) upper.push_back(set.instances[0].pose[k]);
  const Augmentation only_half{.flip_chance = 0, .half_body_chance = 1, .scale = 0};
  int count = 0;
  for (int epoch = 0; epoch < 1000; ++epoch) {
    count += training_sample(set, 0, image, {.size = 4}, only_half, 0, epoch).frame.side ==
             1.5 * bounds(upper).longer_side();
  }
  CHECK(std::abs(count - 691) < 45);
}

TEST_CASE("each epoch takes every sample once, in a new order") {
  using Tail = BatchOrder::Tail;
  for (const int samples : {1, 7, 8, 9, 100}) {
    for (const Tail tail : {Tail::keep, Tail::drop, Tail::fill}) {
      const BatchOrder order{samples, 8, 1, tail};
      std::multiset<int> seen;
      for (int step = 0; step < 3 * order.steps_per_epoch(); ++step) {
        if (tail == Tail::fill) CHECK(order(step).size() == 8);
        for (const auto& [sample, epoch] : order(step)) {
          if (epoch == 1) seen.insert(sample);
        }
      }
      CHECK(seen.size() == (tail == Tail::drop && samples > 8 ? samples / 8 * 8 : samples));
      CHECK(std::set(seen.begin(), seen.end()).size() == seen.size());
      CHECK(*seen.rbegin() < samples);
    }
  }
  std::vector<int> firsts(5);
  for (int epoch = 0; epoch < 2000; ++epoch) ++firsts[shuffled(0, 5, 9, epoch)];
  for (const int count : firsts) CHECK(std::abs(count - 400) < 70);
}

TEST_CASE("the loader yields steps in order, rethrows, and does not run far ahead") {
  for (const int threads : {0, 1, 4}) {
    std::atomic<int> made = 0;
    const auto make = [&](int64_t step) {
      ++made;
      require_input(step != 30, "step {}", step);
      return std::make_unique<int64_t>(step);
    };
    {
      Loader<std::unique_ptr<int64_t>> loader(make, 10, 1'000'000, threads);
      for (int step = 10; step < 30; ++step) CHECK(*loader.next() == step);
      CHECK(message_of<InputError>([&] { loader.next(); }) == "step 30");
    }
    CHECK(made <= 21 + 2 * threads);
    Loader<std::unique_ptr<int64_t>> brief(make, 0, 1, threads);
    brief.next();
    CHECK_CONTAINS(message_of([&] { brief.next(); }), "past the last");
  }
}

TEST_CASE("the cache keeps images up to its capacity") {
  ImageCache cache(200);
  const fs::path small = fixture("data/images/grey.jpg"), large = fixture("data/images/rgb.png");
  CHECK(cache.get(small) == cache.get(small));
  CHECK(*cache.get(large) == read_image(large));
  CHECK(cache.bytes_held() == 9 * 6 * 3);
}

TEST_CASE("generated animals show the side that they face, lighter") {
  CHECK(generated_skeleton().mirror);
  CHECK(generated_skeleton().flip_pairs.size() == 4);
  CHECK(generate_animal(1, 2).image == generate_animal(1, 2).image);
  CHECK(generate_animal(1, 2).pose != generate_animal(2, 2).pose);
  for (int index = 0; index < 42; ++index) {
    const GeneratedAnimal animal = generate_animal(0, index);
    const auto& [x, y, width, height] = animal.box;
    CHECK((x >= 0 && y >= 0 && x + width < animal.image.width && y + height < animal.image.height));
    const auto light = [&](const char* name) {
      const Keypoint& point = animal.pose[generated_skeleton().find(name)];
      return animal.image.at(std::lround(point.x), std::lround(point.y))[1];
    };
    const bool faces_right = animal.pose[0].x > animal.pose[4].x;
    CHECK((light("right_front_paw") > light("left_front_paw")) == faces_right);
    CHECK((light("right_back_paw") > light("left_back_paw")) == faces_right);
  }
}

TEST_CASE("poses are drawn by side, without doubtful points") {
  Skeleton skeleton = skeleton_from_names({"left_ear", "right_ear", "nose", "tail"});
  skeleton.edges = {{0, 1}, {1, 2}, {0, 3}};
  Image image(40, 40);
  draw_pose(image, {{{5, 5}, 1}, {{35, 5}, 1}, {{20, 30}, 0.1}, {{NAN, 1e300}, 1}}, skeleton, 0.3);
  CHECK(image.at(5, 5)[1] > 200);
  CHECK(image.at(35, 5)[0] > 200);
  CHECK(image.at(20, 5)[2] > 200);
  CHECK(image.at(20, 30)[2] == 0);
  const Image sheet = contact_sheet({image, image, image}, 2);
  CHECK(sheet.at(4 + 5, 48 + 5)[1] == image.at(5, 5)[1]);
}

}  // namespace
}  // namespace ppap::test
