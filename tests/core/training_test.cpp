#include <set>

#include "nn/losses.h"
#include "nn/schedule.h"
#include "nn/trainer.h"
#include "nn/transformer.h"
#include "tests/support.h"

using namespace ppap;
using doctest::Approx;
using test::message_of;

namespace {

/// A small transformer with noise, fitted to random targets.
struct Fitting {
  explicit Fitting(DType dtype, bool recompute = false, int64_t micro_batch = 0)
      : params({}, dtype, 3),
        body(params.root() / "body",
             {.width = 16, .depth = 3, .heads = 2, .drop_path = 0.3, .recompute = recompute}),
        optimizer(params, {.epsilon = 1e-4}),
        trainer(
            params, optimizer,
            [this](const TensorMap& batch) {
              const Tensor x = dropout(params.root(), batch.at("x"), 0.1);
              return TensorMap{{"loss", mse_loss(body(x), batch.at("y"))}};
            },
            micro_batch) {}

  TensorMap batch() const {
    return {{"x", normal({5, 4, 16}, 1, params.dtype())}, {"y", normal({5, 4, 16}, 2)}};
  }
  void fit(int64_t steps) {
    trainer.fit({.steps = steps,
                 .batch = [&](int64_t) { return batch(); },
                 .rate = [](int64_t, int64_t) { return 0.01; }});
  }
  Tensor weights() const {
    std::vector<Tensor> flat;
    for (const auto& [name, weight] : params.state()) flat.push_back(reshape(weight, {-1}));
    return concat(flat, 0);
  }

  Params params;
  Transformer body;
  Optimizer optimizer;
  Trainer trainer;
};

}  // namespace

TEST_CASE("a branch runs on its survivors alone, and gives what scaling all samples does") {
  constexpr double rate = 0.6;
  Params params({}, DType::f64);
  const Linear layer(params.root() / "layer", 5, 5);
  const Tensor x = leaf(normal({3, 2, 5}, 1, DType::f64)), seed = normal(x.shape(), 2, DType::f64);
  const auto everything = [&](const Tensor& y) {
    for (const Tensor& input : {x, layer.weight}) clear_grad(input);
    backward(y, seed);
    return concat(
        {reshape(y.detach(), {-1}), reshape(grad(x), {-1}), reshape(grad(layer.weight), {-1})}, 0);
  };
  std::set<int64_t> counts;
  for (int step = 0; step < 40; ++step) {
    params.set_step(step);
    const Tensor scale = reshape(drop_path_scale(params.root(), 3, rate), {3, 1, 1});
    const int64_t survivors = sum(less(0.0, scale)).item();
    counts.insert(survivors);
    const Tensor got = everything(
        residual_branch(params.root(), x, rate, [&](const Tensor& part, const Epilogue& epilogue) {
          CHECK(part.size(0) == std::max<int64_t>(survivors, 1));
          return layer(part, epilogue);
        }));
    CHECK(sum(abs(got - everything(x + layer(x) * scale))).item() < 1e-12);
  }
  CHECK(counts == std::set<int64_t>{0, 1, 2, 3});
}

TEST_CASE("a transformer learns in bf16, with master weights that keep small steps") {
  Fitting fitting(DType::bf16);
  fitting.fit(5);
  const double first = fitting.trainer.report().means.at("loss");
  fitting.fit(140);
  fitting.trainer.report();
  fitting.fit(150);
  CHECK(fitting.trainer.report().means.at("loss") < 0.4 * first);

  const Parameter& weight = fitting.params["body.resblocks.0.mlp.c_fc.weight"];
  const auto before = weight.master.values();
  fitting.trainer.step(fitting.batch(), 1e-6);
  CHECK((weight.master.values() != before));
  CHECK((weight.value.values() == copy_of(weight.master, DType::bf16, {}).values()));
}

TEST_CASE("micro-batches and recomputation change neither noise nor gradients") {
  Fitting whole(DType::f64), in_parts(DType::f64, true, 2);
  whole.fit(4);
  in_parts.fit(4);
  CHECK(sum(abs(whole.weights() - in_parts.weights())).item() < 1e-9);
  CHECK(whole.trainer.report().means.at("loss") ==
        Approx(in_parts.trainer.report().means.at("loss")).epsilon(1e-12));
}

TEST_CASE("saved weights and moments continue a run bit for bit") {
  Fitting first(DType::bf16), resumed(DType::bf16);
  first.fit(3);
  CHECK(resumed.params.load({first.params.state(), "memory"}).empty());
  const TensorMap moments = first.optimizer.state();
  for (const auto& [name, moment] : resumed.optimizer.state()) moment.assign(moments.at(name));
  resumed.optimizer.steps = first.optimizer.steps;
  first.fit(6);
  resumed.fit(6);
  CHECK((first.weights().values() == resumed.weights().values()));
}

TEST_CASE("a step that is not finite is skipped and named, and many in a row stop the run") {
  Fitting fitting(DType::f32);
  const auto before = fitting.weights().values();
  TensorMap bad = fitting.batch();
  bad["y"].fill(NAN);
  fitting.trainer.step(bad, 0.01);
  const Trainer::Report report = fitting.trainer.report();
  CHECK(report.skipped == 1);
  CHECK_CONTAINS(report.skipped_for, "loss");
  CHECK((fitting.weights().values() == before));
  for (int i = 0; i < 19; ++i) fitting.trainer.step(bad, 0.01);
  CHECK_CONTAINS(message_of([&] { fitting.trainer.report(); }), "20 steps in a row");
}

TEST_CASE("a time budget becomes a step count once") {
  Fitting fitting(DType::f32);
  std::vector<int64_t> plans;
  fitting.trainer.fit({.seconds = 0.2,
                       .batch = [&](int64_t) { return fitting.batch(); },
                       .rate = [](int64_t, int64_t) { return 0.01; },
                       .after_step =
                           [&](int64_t, int64_t steps, bool settled) {
                             if (settled) plans.push_back(steps);
                             return true;
                           }});
  REQUIRE(!plans.empty());
  CHECK(plans.front() == plans.back());
  CHECK(plans.back() == fitting.optimizer.steps);
}

TEST_CASE("loading names what is missing or misshapen, and then changes nothing") {
  Params params;
  const Conv2d conv(params.root() / "conv", 2, 4, {.kernel = 3, .bias = true});
  const auto before = conv.bias.values();
  Source source{{{"conv.bias", zeros({4})}, {"spare", zeros({1})}}, "file"};
  CHECK_CONTAINS(message_of<InputError>([&] { params.load(source); }), "'conv.weight' is missing");
  source.tensors["conv.weight"] = zeros({4, 3, 3, 2});
  CHECK_CONTAINS(message_of<InputError>([&] { params.load(source); }), "[4, 2, 3, 3] is needed");
  CHECK((conv.bias.values() == before));

  const Tensor stored = source.tensors["conv.weight"] = normal({4, 2, 3, 3}, 1);
  CHECK(params.load(source) == std::vector<std::string>{"spare"});
  CHECK((conv.weight.values() == permute(stored, {0, 2, 3, 1}).values()));
}

TEST_CASE("frozen weights get no gradient, and their packed form follows a load") {
  Params params({}, DType::bf16);
  const Source source{{{"weight", full({3, 2}, 1)}}, "file"};
  const Linear fixed((params.root() / "a").loading(source).frozen(), 2, 3, {.bias = false});
  const Linear later(params.root() / "b", 3, 3), trained(params.root() / "bc", 3, 1);
  params.freeze("b");
  backward(sum(trained(later(fixed(full({1, 2}, 1))))));
  CHECK(params.gradients().size() == 2);
  CHECK(params.trainable_count() == 4);

  params.load({{{"a.weight", full({3, 2}, 2)}}, "other"}, "a");
  CHECK((fixed(full({1, 2}, 1)).values() == std::vector<float>{4, 4, 4}));
  CHECK(sum(source.tensors.at("weight")).item() == 6);
}

TEST_CASE("normal weights are cut at 2, and depend on their name") {
  Params params;
  const Tensor a = params.root().parameter("a", {100'000}, Init::normal(1)).detach();
  const Tensor b = params.root().parameter("b", {100'000}, Init::normal(1)).detach();
  CHECK(sum(less(2.0, abs(a))).item() == 0);
  CHECK(mean(square(a)).item() == Approx(0.7737).epsilon(0.01));  // 1 - 4 pdf(2) / erf(sqrt 2)
  CHECK(std::abs(mean(a * b).item()) < 0.01);
}

TEST_CASE("schedules scale with the run") {
  const Schedule drops{1, 0.1, 0.001, Schedule::Decay::drops, {170.0 / 210, 200.0 / 210}};
  CHECK(drops(0, 2100) == Approx(0.001));
  CHECK(drops(105, 2100) == Approx(0.5005));
  CHECK(drops(1699, 2100) == 1);
  CHECK(drops(1700, 2100) == Approx(0.1));
  CHECK(drops(200, 210) == Approx(0.01));
  CHECK(Schedule{2, 0, 0, Schedule::Decay::cosine}(100, 300) == Approx(1.5));
  const Schedule plateau{2, 0, 0, Schedule::Decay::plateau};
  CHECK(plateau(59, 100) == 2);
  CHECK(plateau(90, 100) == Approx(0.5));
}
