#include "nn/optimizer.h"

#include "autograd/profiler.h"

namespace ppap {

Optimizer::Optimizer(Params& params, OptimizerOptions options) : options_(std::move(options)) {
  const Device device = params.device();
  const DType dtype = wide(params.dtype());
  std::vector<WeightRun> runs;
  std::vector<int64_t> offsets;
  int64_t total = 0;
  for (const Parameter& parameter : params.all()) {
    if (!parameter.trainable()) continue;
    Group group{1, options_.weight_decay};
    if (options_.group) options_.group(parameter, group);
    const int64_t size = parameter.value.size();
    const bool has_working_copy = parameter.value.dtype() != dtype;
    for (int64_t start = 0; start < size; start += WeightRun::max_size) {
      runs.push_back({parameter.master.view().as<char>() + start * size_of(dtype),
                      has_working_copy ? parameter.value.view().as<Bf16>() + start : nullptr,
                      total + start,
                      static_cast<int32_t>(std::min<int64_t>(WeightRun::max_size, size - start)),
                      static_cast<float>(group.rate_factor), group.weight_decay});
    }
    trained_.push_back({parameter});
    offsets.push_back(total);
    total += (size + 63) / 64 * 64;  // so that each gradient is as aligned as a tensor of its own
  }
  require(total > 0, "optimiser: the model has nothing to train");

  flat_gradients_ = zeros({total}, dtype, device);
  first_ = zeros({total}, dtype, device);
  if (options_.rule == OptimizerOptions::Rule::adamw) second_ = zeros({total}, dtype, device);
  schedule_ = empty({3}, DType::f64, device);
  const Shape table{static_cast<int64_t>(runs.size()), sizeof(WeightRun)};
  runs_ = copy_of(Tensor::borrow(View::dense(runs.data(), DType::u8, table), nullptr), DType::u8,
                  device);
  for (size_t i = 0; i < trained_.size(); ++i) {
    const Tensor& value = trained_[i].parameter.value;
    trained_[i].gradient =
        reshape(slice(flat_gradients_, 0, offsets[i], value.size()), value.shape());
    keep_grad_in(value, trained_[i].gradient);
  }
}

void Optimizer::begin_step(double rate) {
  ++steps;
  const auto unbias = [&](double beta) { return 1 / (1 - std::pow(beta, steps)); };
  schedule_.assign(tensor_of(std::vector{rate, unbias(options_.beta1), unbias(options_.beta2)}));
}

Tensor Optimizer::update() {
  require(steps > 0, "optimiser: call begin_step before update");
  for (const auto& [parameter, gradient] : trained_) {
    require(parameter.trainable(), "'{}' was frozen after its optimiser was made", parameter.name);
    if (!grad(parameter.value)) gradient.fill(0);
    clear_grad(parameter.value);
    parameter.value.storage().note_write();
  }
  Backend& backend = flat_gradients_.backend();
  const Tensor squared_norm = empty({}, flat_gradients_.dtype(), flat_gradients_.device());
  Profiler::as_one("optimizer", false, flat_gradients_.shape(), [&] {
    backend.sum(flat_gradients_.view().reshaped({1, -1, 1}), true, 1,
                squared_norm.view().reshaped({1, 1}));
    backend.update({runs_, flat_gradients_, first_, second_, schedule_, squared_norm,
                    options_.beta1, options_.beta2, options_.epsilon, options_.max_norm});
  });
  return sqrt(squared_norm);
}

TensorMap Optimizer::state() const {
  TensorMap state;
  for (const Trained& trained : trained_) {
    const auto bytes = trained.gradient.view().as<char>() - flat_gradients_.view().as<char>();
    const auto part = [&](const Tensor& flat) {
      return flat.detach(
          View::dense(flat.view().as<char>() + bytes, flat.dtype(), trained.gradient.shape()));
    };
    state["first." + trained.parameter.name] = part(first_);
    if (second_) state["second." + trained.parameter.name] = part(second_);
  }
  return state;
}

}  // namespace ppap
