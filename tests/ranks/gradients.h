// A check to run under mpirun: training on several ranks follows one process.
#pragma once

#include "nn/losses.h"
#include "nn/trainer.h"
#include "nn/transformer.h"
#include "tests/support.h"

namespace ppap::test {

/// Has batch norm, noise, recomputation and an unused weight.
struct SmallNetwork {
  explicit SmallNetwork(Device device) : params(device, DType::f32, 5) {}

  Tensor loss(const TensorMap& batch) const {
    const Tensor x = second_norm(second(first_norm.relu(first(batch.at("x")))));
    const Tensor tokens = dropout(root, reshape(x, {x.size(0), -1, 8}), 0.2);
    return mse_loss(body(body(tokens)), batch.at("y"));  // twice, so weights report twice
  }
  static TensorMap batch(int64_t samples, uint64_t seed) {
    return {{"x", normal({samples, 4, 4, 3}, seed) + 1.0},
            {"y", normal({samples, 16, 8}, seed + 99)}};
  }

  Params params;
  Scope root = params.root();
  Conv2d first{root / "first", 3, 5, {.kernel = 3, .padding = 1}}, second{root / "second", 5, 8};
  BatchNorm first_norm{root / "first_norm", 5}, second_norm{root / "second_norm", 8};
  Linear unused{root / "unused", 3, 3};
  Transformer body{root / "body",
                   {.width = 8, .depth = 2, .heads = 2, .drop_path = 0.3, .recompute = true}};
};

inline double relative_error(const std::vector<Tensor>& got, const std::vector<Tensor>& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += sum(squared_difference(to_device(got[i], {}), expected[i])).item();
    size += sum(square(expected[i])).item();
  }
  return std::sqrt(error / size);
}

/// Each rank also trains a copy alone on the CPU, without a Trainer, as the reference.
inline void check_ranks_follow_one_process(Device device) {
  SmallNetwork shared(device), alone({});
  const OptimizerOptions sgd{.rule = OptimizerOptions::Rule::sgd};
  Optimizer shared_optimizer(shared.params, sgd), alone_optimizer(alone.params, sgd);
  Trainer trainer(shared.params, shared_optimizer,
                  [&](const TensorMap& batch) { return TensorMap{{"loss", shared.loss(batch)}}; });
  // Even shares, uneven ones, and batches that leave a rank with nothing.
  for (const int64_t samples : {6, 6, 6, 7, 7, 7, 2, 1}) {
    CAPTURE(samples);
    const TensorMap batch = SmallNetwork::batch(samples, alone_optimizer.steps);
    alone.params.load({shared.params.state(), "shared"});  // so both differentiate at one point
    alone.params.set_step(alone_optimizer.steps);
    const Tensor loss = alone.loss(batch);
    backward(loss);
    alone_optimizer.step(0.05);
    CHECK(trainer.step(batch, 0.05).at("loss").item() ==
          doctest::Approx(loss.item()).epsilon(1e-5));

    std::vector<Tensor> got, expected;
    for (const auto& trained : shared_optimizer.trained()) got.push_back(trained.gradient);
    for (const auto& trained : alone_optimizer.trained()) expected.push_back(trained.gradient);
    const double error = relative_error(got, expected);
    CHECK(error < 1e-5);
    if (ranks::is_leader())
      fmt::print("{} ranks, batch {}: gradient error {:.1e}\n", ranks::count(), samples, error);
  }
  CHECK(relative_error({shared.second_norm.running_variance, shared.first_norm.running_mean},
                       {alone.second_norm.running_variance, alone.first_norm.running_mean}) < 1e-5);
}

}  // namespace ppap::test
