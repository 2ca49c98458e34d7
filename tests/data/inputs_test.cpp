// Images, tokens and classification data. make_fixtures.py wrote the expected values.
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "data/class_data.h"
#include "data/image.h"
#include "data/json.h"
#include "data/tokenizer.h"
#include "tests/support.h"

namespace ppap::test {
namespace {

using Names = std::vector<std::string>;

std::vector<int64_t> integers(const json::Value& list) {
  std::vector<int64_t> values;
  for (const json::Value& item : list.items()) values.push_back(item.integer().value_or(-1));
  return values;
}

std::vector<int64_t> checksum(const Image& image) {
  return {image.width, image.height,
          static_cast<int64_t>(crc32(0, image.pixels.data(), image.pixels.size()))};
}

void check_files(const fs::path& folder, const json::Value& expected) {
  REQUIRE(expected.members().size() > 10);
  for (const json::Value::Member& file : expected.members()) {
    const fs::path path = folder / file.key.string();
    CAPTURE(path);
    const Image image = read_image(path);
    CHECK(checksum(image) == integers(file.value));
    CHECK(probe_image(path).width == image.width);
    CHECK(probe_image(path).height == image.height);
  }
}

TEST_CASE("every kind of image has Pillow's pixels, upright, with 16 bits rescaled") {
  check_files(fixture("data/images"), json::read(fixture("data/images.json"))["files"]);
  CHECK(read_image(fixture("data/images/exif6.jpg"), Orientation::as_stored) ==
        read_image(fixture("data/images/exif1.jpg")));
}

TEST_CASE("awkward images have Pillow's pixels") {
  SKIP_WITHOUT(real_data("awkward-images"));
  check_files(real_data("awkward-images"), json::read(fixture("data/images.json"))["awkward"]);
}

TEST_CASE("resizing and CLIP's crop equal Pillow's in every byte") {
  const json::Document expected = json::read(fixture("data/images.json"));
  const Image image = read_image(fixture("data/images/rgb.png"));
  for (const json::Value& item : expected["resized"].items()) {
    CHECK(checksum(resize(image, integers(item)[0], integers(item)[1])) == integers(item));
  }
  for (const json::Value& item : expected["cropped"].items()) {
    CHECK(checksum(centre_crop(image, integers(item)[0])) == integers(item));
  }
}

TEST_CASE("random crops cover 8 to 100% of the picture, and half are mirrored") {
  Image ramps(250, 250);
  for (int y = 0; y < 250; ++y) {
    for (int x = 0; x < 250; ++x) std::ranges::copy(std::array{x, y, 0}, ramps.at(x, y));
  }
  int mirrored = 0;
  double least = 1, most = 0;
  for (int i = 0; i < 200; ++i) {
    Rng rng(i);
    const Image crop = random_crop(ramps, 10, rng);
    const double width = (crop.at(7, 5)[0] - crop.at(2, 5)[0]) * 2,
                 height = (crop.at(5, 7)[1] - crop.at(5, 2)[1]) * 2;
    mirrored += width < 0;
    CHECK(std::abs(std::log(std::abs(width) / height)) < std::log(4.0 / 3) + 0.06);
    least = std::min(least, std::abs(width) * height / (250 * 250));
    most = std::max(most, std::abs(width) * height / (250 * 250));
  }
  CHECK((least > 0.07 && least < 0.12 && most > 0.85));
  CHECK(std::abs(mirrored - 100) < 25);
  Rng rng(1);
  CHECK(random_crop(Image(500, 1), 4, rng) == Image(4, 4));
}

TEST_CASE("warping is bilinear, with black outside") {
  const Image image = read_image(fixture("data/images/rgb.png"));
  CHECK(warp(image, {}, image.width, image.height) == image);
  CHECK(warp(image, {0, 0, 0, 0}, 4, 4) == Image(4, 4));
  Rng rng(3);
  double worst = 0;
  for (int trial = 0; trial < 10; ++trial) {
    const Affine map{rng.uniform(0.5, 2),
                     rng.normal(),
                     rng.normal(),
                     rng.uniform(0.5, 2),
                     {rng.uniform(-9, 9), 5}};
    const Image result = warp(image, map, 40, 30);
    for (int i = 0; i < 40 * 30 * 3; ++i) {
      const int column = i / 3 % 40, row = i / 120;
      const Point at = map.inverse()(Point{1.0 * column, 1.0 * row});
      double exact = 0;
      for (const double y : {std::floor(at.y), std::floor(at.y) + 1}) {
        for (const double x : {std::floor(at.x), std::floor(at.x) + 1}) {
          if (x < 0 || y < 0 || x >= image.width || y >= image.height) continue;
          exact += (1 - std::abs(at.x - x)) * (1 - std::abs(at.y - y)) * image.at(x, y)[i % 3];
        }
      }
      worst = std::max(worst, std::abs(exact - result.pixels[i]));
    }
  }
  CHECK(worst < 1.5);  // rounding, and positions in 256ths of a pixel on two axes
}

TEST_CASE("bad images are refused with their cause") {
  const TempDir dir;
  const auto message = [&](const std::string& bytes) {
    write_file(dir / "x.jpg", bytes);
    return message_of<InputError>([&] { read_image(dir / "x.jpg"); });
  };
  const std::string jpeg(map_file(fixture("data/images/progressive.jpg")).bytes);
  const std::string png(map_file(fixture("data/images/rgb.png")).bytes);
  CHECK_CONTAINS(message(""), "x.jpg: is empty");
  CHECK_CONTAINS(message("<html>"), "is not a JPEG");
  CHECK_CONTAINS(message({"II*\0....", 8}), "ffmpeg -i IN.tif OUT.png");
  CHECK_CONTAINS(message(jpeg.substr(0, jpeg.size() - 60)), "damaged JPEG");
  CHECK_CONTAINS(message(png.substr(0, 500)), "cut off");
  const std::string bmp(map_file(fixture("data/images/rgb.bmp")).bytes);
  CHECK_CONTAINS(message(bmp.substr(0, 150)), "cut off");
  const auto declaring = [&](const char* size) {
    return std::string(jpeg).replace(jpeg.find("\xFF\xC2") + 5, 4, size);
  };
  CHECK_CONTAINS(message(declaring("\x70\x01\x70\x01")), "250 megapixels");
  CHECK_CONTAINS(message(declaring("\x30\x01\x30\x01")), "cannot hold");
  CHECK(message(png) == "no error");  // told by content, not by name
}

TEST_CASE("images are written, and listed without hidden or stray files") {
  const TempDir dir;
  const Image image = read_image(fixture("data/images/rgb.png"));
  for (const char* name : {"b.PNG", "a/-c d.jpg", ".cache/e.png", "._b.PNG", "notes.txt"})
    write_image(dir / name, image);
  CHECK(read_image(dir / "b.PNG") == image);
  CHECK(map_file(dir / "a/-c d.jpg").bytes.starts_with("\xFF\xD8"));
  CHECK(list_images({dir.path}) == std::vector{dir / "a/-c d.jpg", dir / "b.PNG"});
  CHECK_CONTAINS(message_of<InputError>([&] { list_images({dir / "z"}); }), "no such file");
}

void check_tokens(const Tokenizer& tokenizer, const char* key) {
  const json::Document expected = json::read(fixture("data/tokens.json"));
  for (size_t i = 0; i < expected["texts"].items().size(); ++i) {
    const std::string text(expected["texts"].items()[i].string());
    CAPTURE(text);
    CHECK(json::spell(tokenizer.encode_sentence(text)) ==
          json::spell(integers(expected[key].items()[i])));
  }
}

TEST_CASE("tokens equal transformers' with a small vocabulary") {
  check_tokens(Tokenizer::load(fixture("data/merges.txt")), "small");
  CHECK(Tokenizer::bytes().encode_sentence("A\xC3\xA9") == std::vector{256, 65, 0xC3, 0xA9, 257});
  CHECK_CONTAINS(message_of<InputError>([] { Tokenizer::bytes().encode("caf\xE9"); }), "UTF-8");
  CHECK_CONTAINS(message_of<InputError>([] { Tokenizer::load(fixture("data/tokens.json")); }),
                 "line 1");
}

TEST_CASE("tokens equal transformers' with CLIP's vocabulary") {
  SKIP_WITHOUT(real_data("clip"));
  const Tokenizer tokenizer = Tokenizer::load(real_data("clip/bpe_simple_vocab_16e6.txt.gz"));
  check_tokens(tokenizer, "clip");
  CHECK(tokenizer.encode_sentence("left front paw") ==
        std::vector{49406, 1823, 2184, 16016, 49407});
}

void add_pictures(const fs::path& folder, int count) {
  fs::create_directories(folder);
  for (int i = 0; i < count; ++i)
    fs::copy(fixture("data/images/grey.jpg"), folder / fmt::format("{}.jpg", i));
}

std::vector<int> labels_of(const std::vector<LabelledImage>& pictures) {
  std::vector<int> labels(pictures.size());
  std::ranges::transform(pictures, labels.begin(), &LabelledImage::label);
  return labels;
}

TEST_CASE("class folders, with empty ones, few pictures and stray files") {
  const TempDir dir;
  add_pictures(dir / "sea_lion", 20);
  add_pictures(dir / "train", 2);
  add_pictures(dir / "ant", 10);
  add_pictures(dir / "empty", 0);
  write_file(dir / "ant/Thumbs.db", "x");
  const ClassData data = read_class_data(dir.path);
  CHECK(data.classes == Names{"ant", "sea lion", "train"});
  CHECK(labels_of(data.test) == std::vector{0, 0, 1, 1, 1, 1, 2});
  std::set<fs::path> all;
  for (const auto* split : {&data.train, &data.test}) {
    for (const LabelledImage& picture : *split) all.insert(picture.path);
  }
  CHECK(all.size() == 32);

  const ClassData few = few_shot(data, 3, 1);
  CHECK(labels_of(few.train) == std::vector{0, 0, 0, 1, 1, 1, 2});
  CHECK(few.test == data.test);
  CHECK(few.train == few_shot(data, 3, 1).train);
  CHECK(few.train != few_shot(data, 3, 2).train);
  for (const char* part :
       {"empty: holds no picture", "Thumbs.db: is not a picture", "'train' (1 pictures)"}) {
    CHECK_CONTAINS(text::join(few.findings.warnings), part);
  }
  CHECK(base_classes(few).classes == Names{"ant", "sea lion"});
  CHECK(labels_of(new_classes(few).train) == std::vector{0});

  write_file(few.train[0].path, "");
  fs::remove(few.train[4].path);
  CHECK_CONTAINS(message_of<InputError>([&] { check_pictures(few.train); }), "2 problems");
}

TEST_CASE("the benchmark's layouts") {
  const TempDir dir;
  SUBCASE("a split file") {
    add_pictures(dir / "2750/Forest", 1);
    write_file(
        dir / "split_zhou_EuroSAT.json",
        R"({"train": [["SeaLake/0.jpg", 1, "Sea or Lake"]], "val": [], "test": [["Forest\\0.jpg", 0, "Forest"]]})");
    const ClassData data = read_class_data(dir.path);
    CHECK(data.classes == Names{"Forest", "Sea or Lake"});
    CHECK(data.test[0] == LabelledImage{dir / "2750/Forest/0.jpg", 0});
    CHECK(data.manual_template == "a centered satellite photo of {}.");
  }
  SUBCASE("FGVCAircraft") {
    write_file(dir / "variants.txt",
               "\xEF\xBB\xBF"
               "DC-3\r\nCessna 172\r\n\r\n");
    for (const std::string split : {"train", "val", "test"})
      write_file(dir / ("images_variant_" + split + ".txt"), "007 Cessna 172\r\n");
    CHECK(read_class_data(dir.path).classes == Names{"DC-3", "Cessna 172"});
    CHECK(read_class_data(dir.path).val[0] == LabelledImage{dir / "images/007.jpg", 1});
  }
  SUBCASE("ImageNet and its variants") {
    std::string names;
    for (int i = 0; i < 11; ++i) names += fmt::format("n{:02} class {}\n", i, i);
    for (const char* set : {"full", "v2", "r"}) write_file(dir / set / "classnames.txt", names);
    for (const char* folder :
         {"full/images/train/n05", "full/images/val/n02", "full/images/val/n05", "r/imagenet-r/n03",
          "r/imagenet-r/n10", "v2/imagenetv2-matched-frequency-format-val/10",
          "v2/imagenetv2-matched-frequency-format-val/2"}) {
      add_pictures(dir / folder, 1);
    }
    write_file(dir / "r/imagenet-r/README.txt", "x");
    CHECK(labels_of(read_class_data(dir / "full").train) == std::vector{1});
    CHECK(labels_of(read_class_data(dir / "v2").test) == std::vector{2, 10});
    CHECK(read_class_data(dir / "r").classes == Names{"class 3", "class 10"});
  }
  SUBCASE("train and val folders") {
    for (const char* folder : {"train/a", "train/b", "Val/b"}) add_pictures(dir / folder, 1);
    CHECK(labels_of(read_class_data(dir.path).test) == std::vector{1});
  }
}

TEST_CASE("Caltech-101 is read in CoOp's layout") {
  SKIP_WITHOUT(real_data("caltech-101"));
  const ClassData data = read_class_data(real_data("caltech-101"));
  CHECK(data.classes.size() == 10);
  CHECK(data.classes.back() == "ceiling fan");
  CHECK(data.train.size() + data.val.size() + data.test.size() == 447);
  CHECK_NOTHROW(check_pictures(data.test));
}

}  // namespace
}  // namespace ppap::test
