// The classifiers against PyTorch, and the identities that hold between them.
#include "ppap/prompt/classifier.h"

#include "nn/trainer.h"
#include "tensor/philox.h"
#include "tests/clip/fixtures.h"
#include "tests/cuda/emulated.h"

using namespace ppap;
using namespace ppap::prompt;
using namespace ppap::test;

namespace {

/// The fixtures' tensors under `prefix`, without it.
Source expected_under(const std::string& prefix) {
  Source source;
  for (const auto& [name, tensor] : expected().tensors) {
    if (is_under(name, prefix)) source.tensors[name.substr(prefix.size() + 1)] = tensor;
  }
  return source;
}

/// A method on the tiny CLIP, with the fixtures' classes and batch.
struct Model {
  explicit Model(const std::string& recipe, Device device = {}, DType dtype = DType::f32)
      : params(device, dtype),
        classifier(params.root(), tiny_clip(), Recipe::from_yaml("method: " + recipe, "test")),
        batch{{"pictures", expected("pictures", device)}, {"labels", expected("labels", device)}} {}

  Tensor features() const {
    return classifier.image_features(batch.at("pictures"), classifier.image_prompts());
  }
  Tensor logits() const {
    return classifier.logits(classes, features(), classifier.class_features(classes));
  }
  Tensor loss() const { return classifier.loss(classes, batch).at("loss"); }
  void train(int steps) {
    Optimizer optimizer(params, {.rule = OptimizerOptions::Rule::sgd, .weight_decay = 5e-4});
    Trainer trainer(params, optimizer,
                    [&](const TensorMap& b) { return classifier.loss(classes, b); });
    for (int step = 0; step < steps; ++step) trainer.step(batch, 0.01);
  }
  void zero(const std::string& prefix) {
    for (const auto& [name, tensor] : params.state(prefix)) tensor.fill(0);
  }

  Params params;
  Classifier classifier;
  TensorMap batch;
  Classes classes = classifier.prepare({"cat", "red fox", "cattle"}, {"a photo of a {}."});
};

void compare_with_pytorch(Device device, DType dtype, const std::string& more_keys = "") {
  const double tolerance = dtype == DType::bf16 ? 0.15 : 1e-4;
  for (const auto& entry : expected().metadata) {
    const std::string& name = entry.first;
    CAPTURE(name);
    Model model(entry.second.substr(entry.second.find(' ') + 1) + more_keys, device, dtype);
    CHECK(model.params.load(expected_under(name + ".weight"), "prompt").empty());
    CHECK(relative_error(model.logits(), expected(name + ".logits")) < tolerance);
    CHECK(relative_error(model.loss(), expected(name + ".loss")) < tolerance);
    if (name == "zero-shot") continue;

    const auto compare = [&](const TensorMap& ours, const std::string& kind) {
      const TensorMap theirs = expected_under(name + kind).tensors;
      REQUIRE(ours.size() == theirs.size());
      for (const auto& weight : theirs) {
        CHECK_MESSAGE(relative_error(ours.at(weight.first), weight.second) < tolerance,
                      weight.first);
      }
    };
    backward(model.loss());
    compare(model.params.gradients(), ".grad");
    if (dtype == DType::bf16) continue;
    for (const Parameter& parameter : model.params.all()) {
      if (parameter.trainable()) clear_grad(parameter.value);
    }
    model.train(3);  // on a GPU: eagerly, recorded, and replayed
    compare(model.params.state("prompt"), ".trained");
  }
}

constexpr double same = 1e-5;

}  // namespace

TEST_CASE("logits, gradients and SGD steps equal PyTorch's") {
  compare_with_pytorch({}, DType::f32);
}
TEST_CASE("they are near PyTorch's in bf16") { compare_with_pytorch({}, DType::bf16); }
TEST_CASE("they are the same with the text tower in chunks") {
  compare_with_pytorch({}, DType::f32, "\nchunk_tokens: 30");
}

#ifdef PPAP_EMULATED_GPU
TEST_CASE("they equal PyTorch's on the emulated GPU") {
  compare_with_pytorch(EMULATED_GPU(), DType::f32);
}
#endif

TEST_CASE("untrained CoOp is zero-shot CLIP") {
  CHECK(relative_error(Model("coop").logits(), Model("zero-shot").logits()) < same);
}

TEST_CASE("CoCoOp without its shift and KgCoOp without its pull are CoOp") {
  Model coop("coop"), cocoop("cocoop"), kgcoop("kgcoop\nknowledge_weight: 0");
  CHECK(relative_error(cocoop.logits(), coop.logits()) > 0.01);
  cocoop.zero("prompt.meta_net.1");
  CHECK(relative_error(cocoop.logits(), coop.logits()) < same);
  CHECK(relative_error(Model("kgcoop").loss(), coop.loss()) < same);  // the pull starts at 0
  coop.train(2);
  kgcoop.train(2);
  CHECK(relative_error(kgcoop.logits(), coop.logits()) < same);
}

TEST_CASE("PMPO reduces to CoOp and to zero-shot CLIP") {
  Model coop("coop\nlength: 10");
  const Model pmpo("pmpo\nprompts: 1\ndepth: 0\nalpha: 0");
  coop.params.load({pmpo.params.state("prompt")}, "prompt");
  CHECK(relative_error(pmpo.logits(), coop.logits()) < same);
  CHECK(relative_error(Model("pmpo\ndepth: 0\nalpha: 1").logits(), Model("zero-shot").logits()) <
        same);
}

TEST_CASE("trimming, sharing and chunking change no prompt's features") {
  Params params({}, DType::f64);
  const TextTower text(params.root(), tiny_clip());
  const Tensor context = normal({2, 3, 16}, 1, DType::f64);
  Rng rng(5);
  for (int trial = 0; trial < 10; ++trial) {
    // The first fills the whole context, so that all are padded to it.
    std::vector<Prompt> prompts{{std::string(15, '7')}};
    for (int i = 0; i < 8; ++i) {
      const char* names[] = {"", "cat", "cattle", "cat (x)", "a photo"};
      prompts.push_back({names[rng.below(5)], static_cast<int>(rng.below(2)),
                         static_cast<int>(rng.below(4)), rng.chance(0.5) ? "." : ""});
    }
    const Tensor together = LearnedPrompts(text, 3, prompts, trial % 2 ? 40 : 1000)(context);
    for (size_t i = 0; i < prompts.size(); ++i) {
      const Tensor alone = LearnedPrompts(text, 3, {prompts[i]})(context);
      CHECK(relative_error(slice(together, 0, i, 1), alone) < 1e-12);
    }
  }
  CHECK_CONTAINS(message_of<InputError>([&] { LearnedPrompts(text, 16, {{"red fox"}}); }),
                 "'red fox' needs 24 tokens, counting the start, the end and 16 learned ones, and "
                 "the limit is 20");
}

TEST_CASE("a name is tokenised together with its full stop") {
  Params params;
  const TextTower text(params.root(), tiny_clip());
  const LearnedPrompts prompts(text, 1, {{.name = "cat (x)", .suffix = "."}});
  const Tensor word = text.token_embeddings(text.tokenizer().encode("a"));
  CHECK(relative_error(prompts(word), text.encode({"a cat (x)."})) < same);
}

TEST_CASE("image prompts may come before or after the patches") {
  // Ours come after them, and those of the PyTorch version of PMPO before.
  Model model("pmpo\nprompts: 2\nlength: 3\ndepth: 3");
  model.params.load(expected_under("pmpo.weight"), "prompt");
  CHECK(relative_error(model.features(), expected("pmpo.image")) < same);
}

TEST_CASE("in the image tower, each of PMPO's prompts is reached only through its own blocks") {
  const std::vector<std::vector<std::string>> blocks{{"0", "1"}, {"2"}};
  for (const int cut : {0, 1}) {
    Model model("pmpo\nprompts: 2\ndepth: 3");
    for (const std::string& block : blocks[cut])
      model.zero("prompt.projections." + block + ".weight");
    backward(sum(model.features() * normal({3, 32}, 1)));
    const Tensor gradient = abs(model.params.gradients().at("prompt.context"));
    CHECK(sum(select(gradient, 0, cut)).item() == 0);
    CHECK(sum(select(gradient, 0, 1 - cut)).item() > 0);
  }
}

TEST_CASE("parameter counts on ViT-B/16") {
  const std::map<std::string, int64_t> counts{{"zero-shot", 0},   {"coop", 2048},
                                              {"kgcoop", 2048},   {"cocoop", 35360},
                                              {"maple", 3555072}, {"pmpo", 4748288}};
  for (const auto& [method, count] : counts) {
    Params params;
    const Weights weights(params.root(), ClipConfig::named("ViT-B/16"), Recipe::of(method));
    CHECK(params.trainable_count() == count);
    if (method != "maple") continue;
    const auto bias = [&](int j) { return weights.projections[j].bias.values(); };
    CHECK(bias(1) == bias(8));
    CHECK(bias(0) != bias(1));
  }
}

TEST_CASE("training leaves every weight of CLIP as it was") {
  for (const char* recipe : {"cocoop", "kgcoop", "maple\ndepth: 2", "pmpo\nprompts: 3\ndepth: 3"}) {
    Model trained(recipe);
    const Model fresh(recipe);
    trained.train(1);
    for (const Parameter& parameter : fresh.params.all()) {
      const bool is_same =
          trained.params[parameter.name].value.values() == parameter.value.values();
      CHECK_MESSAGE(is_same == is_under(parameter.name, "clip"), parameter.name);
    }
  }
}

TEST_CASE("the rate warms up for an epoch, then follows a cosine") {
  const Recipe recipe = Recipe::of("pmpo");
  CHECK(recipe.rate(19, 120) == 1e-5);
  const double factors[] = {1, 0.9330127, 0.75, 0.5, 0.25};
  for (int step = 20; step < 120; ++step) {
    CHECK(recipe.rate(step, 120) / 0.0035 == doctest::Approx(factors[step / 20 - 1]));
  }
}
