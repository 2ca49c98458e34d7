// The towers against PyTorch, their options, and `ppap clip`.
#include "ppap/clip/hub.h"
#include "ppap/clip/image_tower.h"
#include "ppap/clip/pictures.h"
#include "ppap/clip/text_tower.h"
#include "tests/cli/program.h"
#include "tests/clip/fixtures.h"

using namespace ppap;
using namespace ppap::test;

namespace {

const std::vector<std::string> texts{"a photo of a cat.", "a photo", "Red fox"};

void compare_with_pytorch(const std::string& container, const std::string& model, Device device,
                          DType dtype) {
  CAPTURE(container);
  const Clip clip = tiny_clip(container);
  Params params(device, dtype);
  const Scope scope = (params.root() / "clip").frozen();
  const ImageTower image(scope, clip);
  const Tensor pictures = expected(model == "resnet" ? "large_pictures" : "pictures", device);
  const double tolerance = dtype == DType::bf16 ? 0.04 : 1e-5;
  const Tensor wanted = expected(model + ".image");
  CHECK(relative_error(image.embed(pictures), wanted) < tolerance);
  CHECK(relative_error(select(image.memory(image.trunk(pictures)), 1, 0), wanted) < tolerance);
  CHECK(relative_error(TextTower(scope, clip).encode(texts), expected(model + ".text")) <
        tolerance);
}

Clip random_clip(bool is_vit) {
  using Kind = ClipConfig::Image::Kind;
  return Clip::random({.image = {is_vit ? Kind::vit : Kind::resnet, 16, 8, 2, 8, 3, {1, 2}},
                       .text = {8, 2, 1, 16},
                       .embedding = 6});
}

/// The gradients of a loss on F and M, and the statistics after that step.
TensorMap training_step(const Clip& clip, const ImageOptions& options) {
  Params params({}, DType::f64);
  const ImageTower tower(params.root(), clip, options);
  const Tensor trunk = tower.trunk(uniform({3, 16, 16, 3}, 1) * 255.0);
  backward(sum(square(tower.features(trunk))) + sum(square(tower.memory(trunk))));
  TensorMap results = params.gradients();
  for (const auto& [name, value] : params.state()) {
    if (name.ends_with("running_mean")) results[name] = value;
  }
  return results;
}

}  // namespace

TEST_CASE("features equal PyTorch's from safetensors") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    compare_with_pytorch("sharded", "vit", {}, dtype);
    compare_with_pytorch("open_clip", "gelu", {}, dtype);
  }
}

TEST_CASE("features equal PyTorch's from its archives") {
#ifndef PPAP_ZIP
  SKIP("built without libzip");
#endif
  for (const DType dtype : {DType::f32, DType::bf16}) {
    compare_with_pytorch("pickled", "vit", {}, dtype);
    compare_with_pytorch("script/model.pt", "vit", {}, dtype);
    compare_with_pytorch("resnet/checkpoint.pth", "resnet", {}, dtype);
  }
  CHECK(tiny_clip("pickled").hash == tiny_clip("sharded").hash);
  CHECK(tiny_clip("script/model.pt").hash == tiny_clip("sharded").hash);
  CHECK(tiny_clip("resnet/checkpoint.pth").hash != tiny_clip("sharded").hash);
}

TEST_CASE("the activation comes from the configuration, and is saved with it") {
  const ClipConfig config = tiny_clip("open_clip").config;
  CHECK(config.activation == ClipConfig::Activation::gelu);
  CHECK(tiny_clip().config.activation == ClipConfig::Activation::quick_gelu);
  for (const ClipConfig& saved :
       {config, ClipConfig::named("RN50"), ClipConfig::named("ViT-L/14")}) {
    CHECK(ClipConfig::from_yaml(saved.yaml(), "model") == saved);
  }
  CHECK_CONTAINS(message_of<InputError>([] { ClipConfig::from_yaml("text.heads: 7", "model"); }),
                 "model: 7 heads do not divide");
}

TEST_CASE("positions are resized for another image size") {
  Clip clip = tiny_clip();
  // Each cell holds its column, and the class row -1.
  const Tensor columns = tensor_of<float>({-1, 0, 1, 2, 0, 1, 2, 0, 1, 2}, {10, 1});
  clip.weights.tensors["visual.positional_embedding"] = expand(columns, {10, 24});
  Params params;
  const ImageTower tower(params.root(), clip, {.size = 24});
  const Tensor table = select(params.state().at("visual.positional_embedding"), 1, 5);
  CHECK(slice(table, 0, 0, 7).values() == std::vector<float>{-1, 0, 0.25, 0.75, 1.25, 1.75, 2});
  const Tensor trunk = tower.trunk(zeros({2, 24, 24, 3}, DType::u8));
  CHECK(tower.features(trunk).shape() == Shape{2, 6, 6, 24});
  CHECK(tower.memory(trunk).shape() == Shape{2, 37, 32});
  CHECK_CONTAINS(message_of<InputError>([&] { ImageTower(params.root(), clip, {.size = 18}); }),
                 "stride, 4; use 16 or 20");
}

TEST_CASE("recomputation changes no gradient and no statistic") {
  for (const bool is_vit : {true, false}) {
    const TensorMap plain = training_step(random_clip(is_vit), {.drop_path = 0.3});
    const TensorMap again =
        training_step(random_clip(is_vit), {.drop_path = 0.3, .recompute = true});
    REQUIRE(plain.size() == again.size());
    for (const auto& entry : plain) {
      CHECK_MESSAGE(sum(abs(again.at(entry.first) - entry.second)).item() < 1e-9, entry.first);
    }
  }
}

TEST_CASE("frozen blocks, fewer blocks and no projection") {
  const TensorMap vit = training_step(random_clip(true), {.blocks = 2, .frozen_blocks = 1});
  for (const auto& [name, gradient] : vit) {
    CHECK((is_under(name, "visual.transformer.resblocks.1") || is_under(name, "visual.ln_post") ||
           name == "visual.proj"));
  }
  CHECK(vit.size() == 15);
  const TensorMap resnet = training_step(random_clip(false), {.frozen_blocks = 2});
  CHECK(!resnet.contains("visual.conv1.weight"));
  CHECK(!resnet.contains("visual.layer2.0.conv1.weight"));
  CHECK(resnet.contains("visual.layer2.1.conv1.weight"));
  for (const bool is_vit : {true, false}) {
    Params params;
    const ImageTower tower(params.root(), random_clip(is_vit), {.projection = false});
    CHECK(params.state("visual.attnpool").size() + params.state("visual.proj").size() == 0);
    CHECK_THROWS_AS(tower.memory(tower.trunk(zeros({2, 16, 16, 3}))), Error);
  }
}

TEST_CASE("a transparent picture is prepared as CLIP's own code does it") {
  const Image view = clip_view(fixture("clip/transparent.png"), 12);
  CHECK(view.pixels == expected("transparent").values<uint8_t>());
}

TEST_CASE("ppap clip tokenize, embed and classify") {
  const fs::path clip = fixture("clip/sharded"), picture = fixture("clip/transparent.png");
  CHECK(run_ppap({"clip", "tokenize", "A cat", "--clip", clip, "--json"}).out ==
        "{\"ids\": [520, 320, 518, 521]}\n");
  const Words flags{"--clip", clip, "--json", "--precision", "f32", "--device", "cpu"};
  const auto run = [&](Words words) {
    words.append_range(flags);
    return run_ppap(words);
  };
  const Json embedded = run({"clip", "embed", texts[0], picture}).json();
  std::vector<Tensor> rows;
  for (const Json& row : embedded["embeddings"].items()) {
    std::vector<float> values;
    for (const Json& value : row.items()) values.push_back(value.number(0));
    rows.push_back(tensor_of(values));
  }
  REQUIRE(rows.size() == 2);
  CHECK(relative_error(rows[0], select(expected("vit.text"), 0, 0)) < 1e-5);

  const Json classified = run({"clip", "classify", picture, "--labels", "cat,dog"}).json();
  const double scale = std::exp(tiny_clip().weights.tensors.at("logit_scale").item());
  CHECK(classified["logits"].items().at(0).items().at(0).number(0) ==
        doctest::Approx(scale * sum(unit(rows[0]) * unit(rows[1])).item()).epsilon(1e-4));

  const auto refusal = [&](const Words& words) {
    const Outcome outcome = run(words);
    CHECK(outcome.status == 2);
    return outcome.err;
  };
  CHECK_CONTAINS(refusal({"clip", "embed", "absent.jpg"}), "absent.jpg");
  CHECK_CONTAINS(refusal({"clip", "embed", std::string(19, '7')}), "needs 21 tokens");
  CHECK_CONTAINS(refusal({"clip", "classify", picture, "--labels", "a,a"}), "'a' is there twice");
  CHECK_CONTAINS(refusal({"clip", "classify", picture, "--labels", "a,b", "--template", "x"}),
                 "has no {}");
}

TEST_CASE("OpenAI's ViT-B/32 gives its published outputs") {
  const std::string id = "timm/vit_base_patch32_clip_224.openai";
  for (const char* file : {"open_clip_model.safetensors", "open_clip_config.json", "merges.txt"}) {
    if (HubModel(id).cached(file).empty()) SKIP(id + " is not in the Hugging Face cache");
  }
  SKIP_WITHOUT(real_data("clip"));
  const auto check = [&](const char* picture, const char* labels, const char* key,
                         const std::vector<double>& published, double tolerance) {
    const Json result =
        run_ppap({"clip", "classify", real_data("clip") / picture, "--labels", labels, "--template",
                  "{}", "--clip", id, "--precision", "f32", "--json"},
                 {"HF_HUB_OFFLINE=1"})
            .json();
    const std::vector<Json>& row = result[key].items().at(0).items();
    for (size_t i = 0; i < published.size(); ++i) {
      CHECK(std::abs(row.at(i).number(0) - published[i]) < tolerance);
    }
  };
  check("CLIP.png", "a diagram,a dog,a cat", "probabilities", {0.9928, 0.0042, 0.0030}, 1e-4);
  check("000000039769.png", "a photo of a cat,a photo of a dog", "logits", {24.5701, 19.3049},
        1e-3);
}
