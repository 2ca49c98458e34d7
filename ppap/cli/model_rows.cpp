#include "ppap/cli/model_rows.h"

#include <algorithm>

#include "nn/table_rows.h"
#include "ppap/pose/learner.h"
#include "ppap/prompt/classifier.h"

namespace ppap::cli {
namespace {

using table::Case;
using table::Op;

/// For pictures of 16 x 16 pixels.
ClipConfig small_towers(const Case& c) {
  ClipConfig towers{.image = {.size = 16, .width = 8, .heads = 2, .patch = 8, .depth = 2},
                    .text = {.width = 8, .heads = 2, .depth = 2, .context = 32},
                    .embedding = 8};
  if (c.has("resnet")) {
    towers.image = {ClipConfig::Image::Kind::resnet, 16, 4, 2};
    towers.image.stages = {1, 1};
  }
  return towers;
}

Op pose_model(const Scope& root, const Case& made) {
  pose::Recipe recipe{.model = {.image_size = 16,
                                .head_width = 4,
                                .context_length = 2,
                                .prompt_heads = 2,
                                .decoder_width = 8},
                      .clip = "random",
                      .towers = small_towers(made),
                      .gamma = 0.1,
                      .beta = 0.01};
  if (made.has("clamp")) recipe.model.method = pose::Method::clamp;
  if (made.has("plain")) recipe.model.method = pose::Method::plain;
  if (made.has("heuristic")) recipe.model.fusion = pose::FusionKind::heuristic;
  if (made.has("attention")) recipe.model.fusion = pose::FusionKind::attention;
  const Clip clip = recipe.open_clip();
  const auto learner = std::make_shared<pose::Learner>(
      root, clip, recipe, std::vector<std::string>{"eye", "left front paw", "tail root"});
  return [learner](const Case& c) {
    const DType type = wide(c.dtype());
    const Tensor points = cast(c["points"], type);
    return learner
        ->loss({{"images", c["images"]},
                {"points", points},
                {"centres", cast(cast(points / 4.0, DType::i32), type)},
                {"weights", cast(less(0.0, c["labelled"]), type)}})
        .at("loss");
  };
}

Op classifier(const Scope& root, const Case& made) {
  const auto method = std::ranges::find_if(prompt::method_names,
                                           [&](const std::string& name) { return made.has(name); });
  prompt::Recipe recipe = prompt::Recipe::of(*method);
  recipe.depth = std::min(recipe.depth, 2);
  recipe.prompts = std::min(recipe.prompts, 2);
  recipe.length = 2;
  const auto model =
      std::make_shared<prompt::Classifier>(root, Clip::random(small_towers(made)), recipe);
  const auto classes =
      std::make_shared<prompt::Classes>(model->prepare({"cat", "cow", "horse"}, {"a {}."}));
  return [model, classes](const Case& c) {
    return model->loss(*classes, {{"pictures", c["pictures"]}, {"labels", c["labels"]}}).at("loss");
  };
}

table::Row model_row(const char* name, Op (*make)(const Scope&, const Case&),
                     std::vector<const char*> cases) {
  return {.name = name,
          .build = table::layer(make),
          .cases = std::move(cases),
          .roundings = 10,
          .is_model = true};
}

}  // namespace

#define POSES "images=[3,16,16,3]:u8 points=[3,3,2]:below=16 labelled=[3,3]:below=5 "
#define PICTURES "pictures=[3,16,16,3]:u8 labels=[3]:below=3 "

std::vector<table::Row> model_rows() {
  return {model_row("ppap_vit", pose_model, {POSES, POSES "attention"}),
          model_row("ppap_resnet", pose_model, {POSES "resnet heuristic"}),
          model_row("clamp_vit", pose_model, {POSES "clamp"}),
          model_row("plain_resnet", pose_model, {POSES "resnet plain"}),
          model_row("pmpo", classifier, {PICTURES "pmpo"}),
          model_row("coop", classifier, {PICTURES "coop"}),
          model_row("cocoop", classifier, {PICTURES "cocoop"}),
          model_row("kgcoop", classifier, {PICTURES "kgcoop"}),
          model_row("maple", classifier, {PICTURES "maple"})};
}

}  // namespace ppap::cli
