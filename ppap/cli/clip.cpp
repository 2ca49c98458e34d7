// ppap clip tokenize | embed | classify
#include "ppap/cli/classification.h"
#include "ppap/clip/pictures.h"

namespace ppap::cli {
namespace {

struct Arguments {
  ClipFlags clip;
  std::string text;
  std::vector<std::string> inputs, labels, templates{ClassData().manual_template};
  std::vector<fs::path> images;
  bool only_text = false;
};

template <class T>
std::string line_of(const std::vector<T>& values) {
  std::string line;
  for (const T& value : values) line += fmt::format("{}{}", line.empty() ? "" : " ", value);
  return line + "\n";
}

void tokenize(const Arguments& arguments, const Common& common) {
  const std::vector<int> ids = open_tokenizer(arguments.clip.name, arguments.clip.vocabulary)
                                   .encode_sentence(arguments.text);
  common.print(Json::object({{"ids", ids}}), line_of(ids));
}

void embed(const Arguments& arguments, const Common& common) {
  std::vector<std::string> names, texts;
  std::vector<fs::path> pictures;
  std::vector<int> text_rows, picture_rows;
  for (const std::string& input : arguments.inputs) {
    std::error_code not_a_path;
    if (arguments.only_text || !(fs::exists(input, not_a_path) || is_image_name(input))) {
      text_rows.push_back(names.size());
      texts.push_back(names.emplace_back(input));
      continue;
    }
    for (const fs::path& picture : list_images({input})) {
      picture_rows.push_back(names.size());
      pictures.emplace_back(names.emplace_back(picture));
    }
  }

  const auto [device, dtype] = common.compute();
  const Clip clip = arguments.clip.open();
  Params params(device, dtype);
  const Scope scope = (params.root() / "clip").frozen();
  std::vector<std::vector<float>> embeddings(names.size());
  const auto keep = [&](const Tensor& features, const int* rows) {
    for (int64_t i = 0; i < features.size(0); ++i) {
      embeddings[rows[i]] = select(features, 0, i).values();
    }
  };
  if (!texts.empty()) keep(TextTower(scope, clip).encode(texts), text_rows.data());
  if (!pictures.empty()) {
    const ImageTower tower(scope, clip);
    const auto view = [&](int64_t i) { return clip_view(pictures[i], tower.size()); };
    for_each_batch("embedding", std::ssize(pictures), tower.size(), device, view,
                   [&](int64_t first, const Tensor& batch) {
                     keep(tower.embed(batch), &picture_rows[first]);
                   });
  }
  if (common.json)
    return common.print(Json::object({{"inputs", names}, {"embeddings", embeddings}}), "");
  for (size_t i = 0; i < names.size(); ++i) fmt::print("{}\t{}", names[i], line_of(embeddings[i]));
}

void classify(const Arguments& arguments, const Common& common) {
  check_labels(arguments.labels);
  const std::vector<fs::path> pictures = list_images(arguments.images);
  const auto [device, dtype] = common.compute();
  Params params(device, dtype);
  const prompt::Classifier model(params.root(), arguments.clip.open(),
                                 prompt::Recipe::of("zero-shot"));
  print_classes(common, model, pictures, clip_view, arguments.labels, arguments.templates);
}

void add_clip(Command ppap) {
  const Command group = ppap.add("clip", "Use CLIP as it is");
  auto& arguments = group.keep<Arguments>();
  const auto finish = [&](const Command& command, void (*action)(const Arguments&, const Common&)) {
    arguments.clip.add_to(command);
    command.run([&arguments, action](const Common& common) { action(arguments, common); });
  };

  Command command = group.add("tokenize", "Print the token ids of a text");
  command.option("TEXT", arguments.text, "The text").required();
  finish(command, tokenize);

  command = group.add("embed", "Print the features of pictures and texts");
  command.option("INPUT", arguments.inputs, "Pictures, folders of them, or texts").required();
  command.flag("--text", arguments.only_text, "Take every input as text, even a file's name");
  finish(command, embed);

  command = group.add("classify", "Choose among labels for each picture, with no training");
  command.option("IMAGE", arguments.images, "Pictures or folders of them").required();
  command.list("--labels", arguments.labels, "The classes' names").required();
  command.option("--template", arguments.templates,
                 "Text with {} for the label; by default 'a photo of a {}.'. Several are averaged");
  finish(command, classify);
}

const Registration registration(70, add_clip);

}  // namespace
}  // namespace ppap::cli
