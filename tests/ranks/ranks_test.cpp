// Runs as every rank of an mpirun job.
#include "tests/ranks/gradients.h"

using namespace ppap;

TEST_CASE("ranks train as one process does") { test::check_ranks_follow_one_process({}); }

TEST_CASE("a timeout with a unit is refused, not read as seconds") {
  setenv("PPAP_RANK_TIMEOUT", "10m", 1);
  CHECK_THROWS_AS(ranks::timeout_seconds(), InputError);
  setenv("PPAP_RANK_TIMEOUT", "90.5", 1);
  CHECK(ranks::timeout_seconds() == 90.5);
  unsetenv("PPAP_RANK_TIMEOUT");
}

TEST_CASE("small buckets, sent during the backward pass, hold the sums") {
  Params params;
  const Transformer body(params.root(), {.width = 8, .depth = 3, .heads = 2});
  Optimizer optimizer(params);
  const auto loss_of = [&](int rank) { return sum(square(body(normal({1, 3, 8}, rank)))); };
  std::vector<Tensor> expected, got;
  for (int rank = 0; rank < ranks::count(); ++rank) backward(loss_of(rank));
  for (const auto& trained : optimizer.trained()) {
    expected.push_back(copy_of(trained.gradient));
    got.push_back(trained.gradient);
  }
  GradientSharing sharing(optimizer, 200);
  for (int step = 0; step < 3; ++step) {
    optimizer.step(0);
    sharing.backward_and_sum(loss_of(ranks::rank()));
    CHECK(test::relative_error(got, expected) < 1e-6);
  }
}

TEST_CASE("micro-batches weigh each sample once, and a time budget ends all ranks together") {
  Params params;
  const Tensor weight = params.root().parameter("weight", {}, Init::constant(1));
  Optimizer optimizer(params);
  Trainer trainer(
      params, optimizer,
      [&](const TensorMap& batch) { return TensorMap{{"loss", mean(batch.at("x") * weight)}}; }, 1);
  const ranks::Share own = samples_to_load(7);
  trainer.fit({.seconds = 0.05 * (1 + ranks::rank()),
               .batch =
                   [&](int64_t) {
                     return TensorMap{{"x", slice(square(arange(7)), 0, own.first, own.count)}};
                   },
               .rate = [](int64_t, int64_t) { return 0.0; },
               .samples = [](int64_t) { return 7; }});
  CHECK(trainer.report().means.at("gradient_norm") == doctest::Approx(13));
  const std::string steps = std::to_string(optimizer.steps);
  CHECK(ranks::gather(steps) == std::vector(ranks::count(), steps));
}
