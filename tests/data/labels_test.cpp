// Pose labels as tools and people write them.
#include <algorithm>
#include <set>

#include "data/image.h"
#include "data/pose_data.h"
#include "data/text.h"
#include "tests/support.h"

namespace ppap::test {
namespace {

using Names = std::vector<std::string>;
using Pairs = std::vector<IndexPair>;

constexpr ReadOptions::Pictures kIgnore = ReadOptions::Pictures::ignore;

std::string problems(const PoseData& data) { return text::join(data.findings.problems, "\n"); }
std::string warnings(const PoseData& data) { return text::join(data.findings.warnings, "\n"); }

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != text.npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// A folder to put label files and 200 x 100 pictures in.
struct Project : TempDir {
  void add_pictures(const Names& names) const {
    for (const std::string& name : names) write_image(path / name, Image(200, 100));
  }
  PoseData read(const std::string& name, const std::string& content) const {
    write_file(path / name, content);
    return read_for_scoring(path / name);
  }
  std::string refusal(const std::string& name, const std::string& content) const {
    return message_of<InputError>([&] { read(name, content).findings.reject_problems(); });
  }
};

std::string coco(
    const std::string& annotations,
    const std::string& images = R"({"id": 0, "file_name": "a.png", "width": 200, "height": 100})",
    const std::string& categories = R"({"id": 1, "keypoints": ["nose", "tail"]})") {
  return fmt::format(R"({{"images": [{}], "annotations": [{}], "categories": [{}]}})", images,
                     annotations, categories);
}
const char* const kAnimal = R"({"image_id": 0, "category_id": 1, "keypoints": [1, 2, 2, 3, 4, 2]})";

TEST_CASE("sides and prompts are read from names") {
  const Skeleton skeleton = skeleton_from_names(
      {"leftear", "L_F_Paw", "paw_R", "rightear", "R_F_Paw", "paw_L", "tailbase", "forelegL1",
       "forelegR1", "lhip", "rhip", "pawLH", "pawRH", "Eye_Right", "Eye_Left"});
  CHECK(skeleton.mirror);
  CHECK(skeleton.flip_pairs == Pairs{{0, 3}, {1, 4}, {5, 2}, {7, 8}, {9, 10}, {11, 12}, {14, 13}});
  CHECK(text::join(skeleton.prompts) ==
        "left ear, left front paw, right paw, right ear, right front paw, left paw, tailbase, left "
        "foreleg 1, "
        "right foreleg 1, left hip, right hip, left paw hind, right paw hind, right eye, left eye");
  CHECK(skeleton.upper_body == std::vector{0, 1, 3, 4, 7, 8, 13, 14});
  CHECK(skeleton_from_json(skeleton_to_json(skeleton)) == skeleton);
  CHECK_CONTAINS(message_of<InputError>([&] {
                   skeleton_from_json(replace_all(skeleton_to_json(skeleton), "[0, 3]", "[0, 15]"));
                 }),
                 "no keypoint 15");

  CHECK(skeleton_from_names({"snout", "spine1", "spine2", "tailbase"}).mirror);
  for (const Names& unsure : {Names{"1", "2"}, Names{"nose", "left_paw"},
                              Names{"ear1", "ear2", "eyeL", "eyeR"}, Names{"Nearknee", "Offknee"},
                              Names{"paw1LH", "paw4RH"}, Names{"ohr_links", "ohr_rechts"}}) {
    CHECK_MESSAGE(!skeleton_from_names(unsure).mirror, unsure[1]);
  }
  CHECK_CONTAINS(message_of<InputError>([] { skeleton_from_names({"a", "a"}); }), "named 'a'");
  CHECK_CONTAINS(message_of<InputError>([] { skeleton_from_names(Names(513, "a")); }), "512");
}

TEST_CASE("COCO: flags, NaN, zero areas, flat boxes and points outside are repaired") {
  const Project project;
  project.add_pictures({"a.png"});
  const PoseData data = project.read("x.json", "\xEF\xBB\xBF" + coco(R"(
      {"id": 0, "image_id": 0, "category_id": 1, "bbox": [5, 5, 20, 10], "area": 0, "keypoints": [6, 7, 1, 8, 9, 0]},
      {"id": 0, "image_id": 0, "category_id": 1, "bbox": [9, 9, 50, 0], "keypoints": [200, 50, 2, 300, 50, 2]},
      {"id": 2, "image_id": "0", "category_id": 1, "keypoints": [NaN, NaN, 2, -1, -1, 1]})"));
  const PoseSet& set = data.splits[0];
  CHECK(problems(data).empty());
  CHECK(set.usable() == std::vector{0, 1});
  CHECK(set.instances[0].pose == Pose{{{6, 7}, 1}, {}});
  CHECK(set.instances[0].area == 200);
  CHECK(set.crop_box(0) == Box{5, 5, 19, 9});
  CHECK(set.instances[1].box == Box{190, 40, 120, 20});
  CHECK(set.boxes_from_points);
  for (const char* part : {"id 0: the id is used twice", "no area", "no box", "outside", "masked"})
    CHECK_CONTAINS(warnings(data), part);
}

TEST_CASE("COCO: every problem is listed in one pass") {
  const Project project;
  project.add_pictures({"a.png", "small.png"});
  write_file(project / "cut.png", map_file(project / "a.png").bytes.substr(0, 99));
  fs::copy(fixture("data/images/exif6.jpg"), project / "turned.jpg");
  const PoseData data = project.read(
      "x.json",
      coco(
          kAnimal +
              std::string(
                  R"(, {"id": 5, "image_id": 44, "category_id": 1}, {"id": 6, "image_id": 0, "category_id": 2},
                      {"id": 7, "image_id": 0, "category_id": 1, "keypoints": [1, 2, 2]})"),
          R"({"id": 0, "file_name": "a.png"}, {"id": 0, "file_name": "b.png"}, {"id": 1, "file_name": "gone.png"},
                      {"id": 2, "file_name": "cut.png"}, {"id": 3, "file_name": "turned.jpg", "width": 9, "height": 6},
                      {"id": 4, "file_name": "turned.jpg", "width": 6, "height": 9},
                      {"id": 5, "file_name": "small.png", "width": 400, "height": 200})",
          R"({"id": 1, "keypoints": ["nose", "tail"], "sigmas": [0.1]})"));
  CHECK(data.findings.problems.size() == 8);
  CHECK_CONTAINS(warnings(data), "id 6: its category_id is not under");
  for (const char* part :
       {"image id 0: the id is used twice", "id 5: its image_id 44", "id 7: has 3 keypoint values",
        "1 sigmas for 2", "gone.png", "cut.png: is damaged", "EXIF", "its labels say 400 x 200"}) {
    CHECK_CONTAINS(problems(data), part);
  }
  CHECK_CONTAINS(project.refusal("x.json", coco("")), "has no annotations");
  CHECK_CONTAINS(project.refusal("x.json", coco(kAnimal).substr(0, 50)), "is not valid JSON");
  CHECK_CONTAINS(project.refusal("x.slp", ""), "sio convert");
  CHECK_CONTAINS(project.refusal("x.h5", ""), "pandas.read_hdf");
}

TEST_CASE("COCO: categories and splits join by name") {
  const Project project;
  project.add_pictures({"train/a.png", "valid/a.png"});
  const char* picture = R"({"id": 0, "file_name": "a.png"})";
  write_file(
      project / "train/_annotations.coco.json",
      coco(
          kAnimal + ("," + replace_all(kAnimal, "y_id\": 1", "y_id\": 2")), picture,
          R"({"id": 0, "name": "animals"}, {"id": 1, "keypoints": ["nose", "tail"], "skeleton": [[1, 2]]},
                     {"id": 2, "keypoints": ["beak", "Nose"]})"));
  write_file(project / "valid/_annotations.coco.json",
             coco(kAnimal, picture, R"({"id": 1, "keypoints": ["tail", "nose"]})"));
  const PoseData data = read_for_training(project.path);
  CHECK(problems(data).empty());
  CHECK(data.splits[1].skeleton.names == Names{"nose", "tail", "beak"});
  CHECK(data.splits[0].skeleton.edges == Pairs{{0, 1}});
  CHECK(data.splits[0].instances[1].category == 2);
  CHECK(data.splits[0].instances[1].pose == Pose{{{3, 4}, 2}, {}, {{1, 2}, 2}});
  CHECK(data.splits[1].instances[0].pose == Pose{{{3, 4}, 2}, {{1, 2}, 2}, {}});
  CHECK(data.splits[1].images[0].path == project / "valid/a.png");
}

TEST_CASE("AP-10K's and Animal Kingdom's splits are found and named") {
  const Project project;
  const auto names = [&](const char* folder, const char* train, const char* val) {
    const PoseData data = read_for_training(project / folder, train, val);
    return data.splits[0].name + " " + data.splits[1].name + problems(data);
  };
  project.add_pictures({"ap/data/a.png", "ak/dataset/a.png"});
  for (const std::string role : {"train", "val", "test"}) {
    for (const int n : {1, 2, 3})
      write_file(project / fmt::format("ap/annotations/ap10k-{}-split{}.json", role, n),
                 coco(kAnimal));
    for (const char* protocol : {"P1", "P3_bird", "P3_fish"}) {
      if (role != "val")
        write_file(project / fmt::format("ak/annotation_coco/ak_{}/{}.json", protocol, role),
                   coco(kAnimal));
    }
  }
  CHECK(names("ap", "", "") == "train-split1 val-split1");
  CHECK(names("ap/", "train-split3", "") == "train-split3 val-split3");
  CHECK(names("ak", "", "") == "ak_P1/train ak_P1/test");
  CHECK(names("ak", "ak_P3_fish/train", "") == "ak_P3_fish/train ak_P3_fish/test");
  CHECK(names("ak", "ak_P3_fish/train", "ak_P3_bird/test") == "ak_P3_fish/train ak_P3_bird/test");
  CHECK(read_for_scoring(project / "ap").splits[0].name == "val-split1");
  CHECK(read_for_scoring(project / "ak").splits[0].name == "ak_P1/test");
  CHECK(read_for_checking(project / "ap").splits.size() == 3);
  CHECK_CONTAINS(message_of<InputError>([&] { read_for_scoring(project / "ap", "dev"); }),
                 "val-split2");
}

const char* const kCsv =
    "scorer,me,me,me,me\nbodyparts,nez,nez,\xC3\xA9paule,\xC3\xA9paule\ncoords,x,y,x,y\n"
    "labeled-data/caf\xC3\xA9 1/img1.png,10.5,20.25,30,40\n"
    "labeled-data/caf\xC3\xA9 1/img2.png,,,NaN,NaN\n"
    "labeled-data/caf\xC3\xA9 1/img3.png,,,200,60.5\n";

TEST_CASE("DeepLabCut: a CSV reads the same however it was saved") {
  const Project project;
  project.add_pictures(
      {"labeled-data/caf\xC3\xA9 1/img1.png", "labeled-data/caf\xC3\xA9 1/img3.png"});
  const std::string clean = kCsv, semicolons = replace_all(clean, ",", ";");
  const std::string decimal_commas = replace_all(replace_all(semicolons, ".", ","), ",png", ".png");
  const std::string three_columns =
      replace_all(replace_all(replace_all(clean, "s,", "s,,,"), "r,", "r,,,"), "/", ",");
  for (const std::string& csv :
       {clean, semicolons, decimal_commas, three_columns, "\xEF\xBB\xBF" + clean,
        "My labels, 2024\n\n" + clean, replace_all(clean, "\n", "\r\n"),
        replace_all(clean, "\n", "\r"), replace_all(clean, "\n", "\n,,,,\n\n"),
        replace_all(clean, ",", "\t"), replace_all(clean, ",", " , "),
        replace_all(clean, "/", "\\"), replace_all(clean, "\xC3\xA9", "e\xCC\x81"),
        replace_all(clean, "img", "IMG"), replace_all(clean, "labeled", "C:\\lab\\labeled"),
        replace_all(clean, ",x,y", ",\"X\",\"Y\"")}) {
    CAPTURE(csv);
    const PoseData data = project.read("labels.csv", csv);
    const PoseSet& set = data.splits[0];
    CHECK(problems(data).empty());
    CHECK(set.skeleton.names == Names{"nez", "\xC3\xA9paule"});
    REQUIRE(set.instances.size() == 2);
    CHECK(set.instances[0].pose == Pose{{{10.5, 20.25}, 2}, {{30, 40}, 2}});
    CHECK(set.instances[1].pose == Pose{{}, {{200, 60.5}, 2}});
    CHECK(set.instances[1].box == Box{192, 52.5, 16, 16});
    CHECK(set.images[1].path == project / "labeled-data/caf\xC3\xA9 1/img3.png");
    CHECK_CONTAINS(warnings(data), "the row has no labelled point");
  }
  CHECK_CONTAINS(project.refusal("labels.csv", replace_all(clean, "\xC3\xA9", "\xE9")),
                 "line 2: is not UTF-8");
  CHECK_CONTAINS(project.refusal("labels.csv", replace_all(clean, "10.5", "10,5")),
                 "line 4: has 6 cells");
  CHECK_CONTAINS(project.refusal("labels.csv", replace_all(decimal_commas, "200", "1.200")),
                 "line 6: column 4: '1.200'");
  CHECK_CONTAINS(project.refusal("labels.csv", replace_all(clean, "30", "3O")),
                 "'3O' is not a number");
  CHECK_CONTAINS(
      project.refusal("labels.csv", "scorer,s,s\nbodyparts,a,a\ncoords,x,y\n1.png,\"1,200\",7"),
      "line 4: '1,200': is it a fraction");
  CHECK_CONTAINS(project.refusal("labels.csv", "x,y\n1,2\n"), "not a DeepLabCut CSV");
}

TEST_CASE("DeepLabCut: files join by name, and a frame labelled twice is merged or reported") {
  const Project project;
  project.add_pictures({"labeled-data/a/1.png", "labeled-data/b/1.png"});
  write_file(project / "config.yaml", "skeleton:\n- - tail\n  - nose\n");
  const std::string first =
      "scorer,s,s,s,s\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
      "labeled-data/a/1.png,1,2,,\nlabeled-data\\a\\1.png,1,2,3,4\n";
  write_file(project / "labeled-data/a/CollectedData_s.csv", first);
  write_file(project / "labeled-data/b/CollectedData_s.csv",
             "scorer,,,s,s,s,s,s,s\nindividuals,,,m1,m1,m2,m2,single,single\nbodyparts,,,tail,tail,"
             "tail,tail,lamp,lamp\n"
             "coords,,,x,y,x,y,x,y\nlabeled-data,renamed,1.png,5,6,7,8,9,9\n");
  const PoseData data = read_for_training(project / "config.yaml");
  CHECK(problems(data).empty());
  CHECK(data.splits[0].skeleton.edges == Pairs{{1, 0}});
  std::vector<Pose> poses;
  for (const PoseSet& set : data.splits) {
    for (const Instance& instance : set.instances) poses.push_back(instance.pose);
  }
  std::ranges::sort(poses, {}, [](const Pose& pose) { return pose[1].x; });
  CHECK(poses ==
        std::vector<Pose>{{{{1, 2}, 2}, {{3, 4}, 2}}, {{}, {{5, 6}, 2}}, {{}, {{7, 8}, 2}}});
  CHECK_CONTAINS(warnings(data), "lamp: belongs to no animal");
  CHECK_CONTAINS(
      project.refusal("labeled-data/a/CollectedData_s.csv", replace_all(first, "1,2,3", "9,2,3")),
      "line 5: labeled-data/a/1.png was labelled before");
}

TEST_CASE("validation frames are whole videos, or the end of each") {
  const Project project;
  const auto held_out = [&](int videos, int frames) {
    std::string csv = "scorer,s,s\nbodyparts,nose,nose\ncoords,x,y\n";
    for (int i = 0; i < videos * frames; ++i)
      csv += fmt::format("v{}/img{}.png,1,2\n", i % videos, i / videos);
    write_file(project / "CollectedData.csv", csv);
    const PoseData data = read_for_training(project.path, "", "", {.pictures = kIgnore});
    CHECK(data.splits[0].images.size() + data.splits[1].images.size() ==
          std::max(2, videos * frames));
    Names names;
    const PoseData scored = read_for_scoring(project.path, "", {.pictures = kIgnore});
    for (const PoseImage& image : scored.splits[0].images) names.push_back(image.name);
    CHECK(names.size() == data.splits[1].images.size());
    return names;
  };
  CHECK(held_out(2, 11) == Names{"v0/img9.png", "v1/img9.png", "v0/img10.png", "v1/img10.png"});
  CHECK(held_out(1, 2) == Names{"v0/img1.png"});
  CHECK(held_out(1, 1).size() == 1);
  std::multiset<fs::path> videos;
  for (const fs::path name : held_out(10, 8)) videos.insert(name.parent_path());
  CHECK(videos.size() == 16);
  CHECK(videos.count(*videos.begin()) == 8);
}

TEST_CASE("YOLO: Roboflow's and CVAT's layouts, with two or three values a point") {
  const Project project;
  const auto check_pose = [&](const char* yaml, const char* labels, const char* line,
                              const Pose& expected) {
    write_file(project / labels, line);
    write_file(project / "data.yaml", yaml);
    const PoseData data = read_for_scoring(project.path);
    CHECK(problems(data).empty());
    CHECK(data.splits[0].instances.at(0).pose == expected);
    CHECK(data.splits[0].instances[0].box == Box{50, 37.5, 100, 25});
    return data.splits[0].skeleton;
  };
  project.add_pictures({"valid/images/a.png", "images/val/b.png"});
  const char* roboflow =
      "train: ../train/images\nval: ../valid/images\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\nnames: "
      "[rat]\n";
  CHECK(check_pose(roboflow, "valid/labels/a.txt", "0 .5 .5 .5 .25 .25 .5 1 .3 .3 0\r\n\r\n",
                   {{{50, 50}, 1}, {}})
            .mirror);
  write_file(project / "val.txt", "data/images/val/b.png\n");
  const char* cvat =
      "path: .\nval: val.txt\nkpt_shape: [2, 2]\nflip_idx: [0, 1]\nnames: {0: rat}\n";
  CHECK(!check_pose(cvat, "labels/val/b.txt", "0 .5 .5 .5 .25 0 0 1.25 .5", {{}, {{250, 50}, 2}})
             .mirror);

  write_file(project / "skeleton.yaml", "names: [earL, earR]");
  CHECK(read_for_scoring(project.path).splits[0].skeleton.mirror);
  fs::remove(project / "skeleton.yaml");
  const char* sleap =
      "val: val.txt\nkpt_shape: [2, 2]\nflip_idx: [0, 1]\nnode_names: [earR, earL]\nskeleton: [[0, "
      "1]]\n";
  const Skeleton named =
      check_pose(sleap, "labels/val/b.txt", "0 .5 .5 .5 .25 -1 -1 1 1", {{}, {{200, 100}, 2}});
  CHECK((named.mirror && named.flip_pairs == Pairs{{1, 0}} && named.edges == Pairs{{0, 1}}));

  write_file(project / "valid/labels/a.txt",
             "0 .5 .5\n3 .5 .5 .5 .5 0 0 0 0 0 0\n0 90 50 20 20 1 1 1 1 1 1\n0 0,5\n");
  write_file(project / "valid/labels/lost.txt", "");
  for (const char* part : {"line 1: has 3 values", "line 2: class 3", "line 3: the box",
                           "line 4: '0,5'", "lost.txt: its picture is missing"}) {
    CHECK_CONTAINS(project.refusal("data.yaml", roboflow), part);
  }
}

TEST_CASE("a skeleton file overrides what is inferred") {
  const Project project;
  project.add_pictures({"a.png"});
  const auto with = [&](const char* yaml) {
    write_file(project / "skeleton.yaml", yaml);
    return project.read("x.json", coco(kAnimal)).splits[0].skeleton;
  };
  CHECK(with("names: {nose: earL, tail: earR}").flip_pairs == Pairs{{0, 1}});
  CHECK_CONTAINS(message_of<InputError>([&] { with("names: [a, b]"); }), "give a map");
  const Skeleton skeleton = with(
      "sigmas: {tail: 0.1}\nnames: {nose: a}\nprompts: {a: tip of the nose}\n"
      "flip_pairs: [[tail, a]]\nedges: [[a, tail]]\nupper_body: [tail]\n");
  CHECK(skeleton == Skeleton{{"a", "tail"},
                             {"tip of the nose", "tail"},
                             {{1, 0}},
                             true,
                             {1},
                             {{0, 1}},
                             {0.05, 0.1},
                             true});
  CHECK(with("sigmas: 0.02").sigmas == std::vector{0.02, 0.02});
  CHECK(!with("mirror: False").mirror);
  CHECK_CONTAINS(message_of<InputError>([&] { with("sigma: 1"); }), "unknown key 'sigma'");
  CHECK_CONTAINS(message_of<InputError>([&] { with("edges: [[nose, toe]]"); }),
                 "edges: 'toe' is not a keypoint");
  CHECK_CONTAINS(message_of<InputError>([&] { with("sigmas: [1]"); }), "1 items for 2 keypoints");
  CHECK_CONTAINS(message_of<InputError>([&] { with("names: &a [*a]"); }), "64 levels");
}

TEST_CASE("real labelled sets are read without flags") {
  SKIP_WITHOUT(real_data("animalpose"));
  struct Known {
    const char* path;
    int instances, points, keypoints, pairs;  // counted with Python; -1 pairs: never mirrored
    bool has_pictures = true;
  };
  for (const Known& known : std::initializer_list<Known>{
           {"animalpose", 773, 11005, 20, 8},
           {"mmpose-samples/ak", 2, 12, 23, 8},
           {"mmpose-samples/animalpose", 2, 32, 20, 8},
           {"mmpose-samples/ap10k", 2, 32, 17, 7},
           {"mmpose-samples/atrw", 2, 30, 15, 6},
           {"mmpose-samples/coco", 12, 181, 17, 8},
           {"mmpose-samples/fly", 2, 64, 32, 14},
           {"mmpose-samples/horse10", 3, 52, 22, -1},
           {"mmpose-samples/locust", 2, 70, 35, 15},
           {"mmpose-samples/macaque", 2, 31, 17, 8},
           {"mmpose-samples/zebra", 2, 18, 9, 2},
           {"exports/cvat-coco-tiger", 2, 26, 13, -1, false},
           {"exports/cvat-coco-doorknob", 642, 2568, 4, -1, false},
           {"mirror-mouse", 90, 1396, 17, -1},
           {"dlc-reaching", 55, 233, 5, -1, false},
           {"dlc-montblanc-multianimal", 115, 458, 4, 1, false},
           {"exports/dlc-csv-variants", 5, 13, 3, -1},
           {"exports/dlc-csv-variants/labeled-data/video/dlc_testdata.csv", 3, 8, 3, -1},
           {"tiger-pose", 12, 144, 12, -1},
       }) {
    CAPTURE(std::string(known.path));
    const PoseData data =
        read_for_checking(real_data(known.path), {.pictures = ReadOptions::Pictures::headers});
    int instances = 0, points = 0;
    for (const PoseSet& set : data.splits) {
      instances += set.usable().size();
      for (const int i : set.usable()) points += count_labelled(set.instances[i].pose);
    }
    const Skeleton& skeleton = data.splits[0].skeleton;
    CHECK(instances == known.instances);
    CHECK(points == known.points);
    CHECK(skeleton.size() == known.keypoints);
    CHECK((skeleton.mirror ? std::ssize(skeleton.flip_pairs) : -1) == known.pairs);
    CHECK_MESSAGE(problems(data).empty() == known.has_pictures, problems(data));
  }
  const Skeleton ap10k = read_for_scoring(real_data("mmpose-samples/ap10k")).splits[0].skeleton;
  CHECK(ap10k.prompts[4] == "tail root");
  CHECK(ap10k.sigmas[11] == 0.107);
  CHECK(ap10k.upper_body == std::vector{0, 1, 2, 3, 5, 6, 7, 8, 9});
  CHECK(ap10k.flip_pairs == Pairs{{0, 1}, {5, 8}, {6, 9}, {7, 10}, {11, 14}, {12, 15}, {13, 16}});
  CHECK_CONTAINS(
      message_of<InputError>([] { read_for_checking(real_data("exports/cvat-coco-empty")); }),
      "has no annotations");
}

}  // namespace
}  // namespace ppap::test
