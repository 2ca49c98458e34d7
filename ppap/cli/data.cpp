#include <algorithm>

#include "data/draw.h"
#include "data/text.h"
#include "ppap/cli/scores.h"

namespace ppap::cli {
namespace {

struct Arguments {
  fs::path path, out;
  ReadOptions options;
};

Arguments& add_data_options(const Command& command) {
  auto& arguments = command.keep<Arguments>();
  command.option("PATH", arguments.path, "A data set's folder, or one label file").required();
  command.option("--skeleton", arguments.options.skeleton_file,
                 "Names, prompts, flip pairs, edges and sigmas to use");
  return arguments;
}

std::string describe(const Skeleton& skeleton) {
  constexpr const char* kRow = "{:<22} {:<24} {:<22} {:<6} {}\n";
  std::string text = fmt::format(kRow, "keypoint", "prompt", "in a mirror", "half", "sigma");
  const std::vector<int> flipped = skeleton.flip_order();
  for (int k = 0; k < skeleton.size(); ++k) {
    text += fmt::format(
        kRow, skeleton.names[k], skeleton.prompts[k],
        skeleton.mirror ? skeleton.names[flipped[k]] : "-",
        std::ranges::contains(skeleton.upper_body, k) ? "upper" : "lower",
        fmt::format("{}{}", skeleton.sigmas[k], skeleton.sigmas_known ? "" : " (default)"));
  }
  return text;
}

// A sheet of up to 16 animals from all through the split.
void write_preview(const fs::path& folder, const PoseSet& set) {
  const std::vector<int> usable = set.usable();
  const size_t count = std::min<size_t>(16, usable.size());
  std::vector<Image> tiles;
  for (size_t i = 0; i < count; ++i) {
    const Instance& instance = set.instances[usable[i * usable.size() / count]];
    const fs::path& path = set.images[instance.image].path;
    if (!check_images({path}, true)[0].problem.empty()) continue;  // it is among the problems
    Image image = read_image(path);
    draw_box(image, instance.box);
    tiles.push_back(pose_tile(image, instance.box, instance.pose, set.skeleton));
  }
  if (tiles.empty()) return;
  const fs::path path = folder / (text::replaced(set.name, '/', '_') + ".png");
  write_image(path, contact_sheet(tiles));
  say("wrote {} (left is green, right is orange)", path.string());
}

void check(const Arguments& arguments, const Common& common) {
  const PoseData data = read_for_checking(arguments.path, arguments.options);
  constexpr const char* kRow = "{:<22} {:>9} {:>9} {:>9} {:>9}\n";
  std::string text =
      data.format + "\n\n" + fmt::format(kRow, "split", "images", "instances", "points", "species");
  size_t images = 0, instances = 0, points = 0;
  std::vector<Json> splits, pairs;
  for (const PoseSet& set : data.splits) {
    const std::vector<int> usable = set.usable();
    std::vector<bool> species(set.categories.size());
    size_t labelled = 0;
    for (const int index : usable) {
      labelled += count_labelled(set.instances[index].pose);
      species[set.instances[index].category] = true;
    }
    text += fmt::format(kRow, set.name, set.images.size(), usable.size(), labelled,
                        std::count(species.begin(), species.end(), true));
    splits.push_back(Json::object({{"name", set.name},
                                   {"images", set.images.size()},
                                   {"instances", usable.size()},
                                   {"labelled_points", labelled}}));
    images += set.images.size();
    instances += usable.size();
    points += labelled;
    if (!arguments.out.empty()) write_preview(arguments.out, set);
  }
  const Skeleton& skeleton = data.splits[0].skeleton;
  pairs.reserve(skeleton.flip_pairs.size());
  for (const auto& [left, right] : skeleton.flip_pairs)
    pairs.emplace_back(std::vector{left, right});
  const auto& [problems, warnings] = data.findings;
  text += fmt::format("\n{}\nproblems: {}, warnings: {}\n", describe(skeleton), problems.size(),
                      warnings.size());
  common.print(Json::object({{"format", data.format},
                             {"images", images},
                             {"instances", instances},
                             {"labelled_points", points},
                             {"splits", splits},
                             {"keypoints", skeleton.names},
                             {"prompts", skeleton.prompts},
                             {"flip_pairs", pairs},
                             {"mirror", skeleton.mirror},
                             {"sigmas", skeleton.sigmas},
                             {"problems", problems},
                             {"warnings", warnings}}),
               text);
  report_findings(data.findings);
}

void convert(Arguments& arguments, const Common& common) {
  arguments.options.pictures = ReadOptions::Pictures::headers;
  PoseData data = read_for_checking(arguments.path, arguments.options);
  report_findings(data.findings);
  const fs::path out = fs::weakly_canonical(fs::absolute(arguments.out));
  std::vector<std::string> files;
  for (const PoseSet& set : data.splits) {
    files.push_back(arguments.out / (text::replaced(set.name, '/', '_') + ".json"));
    require_input(!fs::exists(files.back()),
                  "{}: already exists; remove it, or choose another --out", files.back());
  }
  for (size_t i = 0; i < files.size(); ++i) {
    for (PoseImage& image : data.splits[i].images) image.name = fs::proximate(image.path, out);
    write_coco(files[i], data.splits[i]);
  }
  common.print(Json::object({{"files", files}}), text::join(files, "\n") + "\n");
}

void add_data(Command ppap) {
  const Command data = ppap.add("data", "Check or convert pose labels");
  const Command checker =
      data.add("check", "Count the labels, show what was inferred, and list every problem");
  Arguments& checked = add_data_options(checker);
  checker.option("--preview", checked.out,
                 "Draw some labelled animals of each split into this folder");
  checker.run([&](const Common& common) { check(checked, common); });

  const Command converter =
      data.add("convert", "Write the labels as COCO files, one for each split");
  Arguments& converted = add_data_options(converter);
  converter.option("--out", converted.out, "The folder for them; pictures stay where they are")
      .required();
  converter.run([&](const Common& common) { convert(converted, common); });
}
const Registration registration(60, add_data);

}  // namespace
}  // namespace ppap::cli
