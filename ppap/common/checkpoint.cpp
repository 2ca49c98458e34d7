#include "ppap/common/checkpoint.h"

#include "ppap/common/digest.h"

namespace ppap {
namespace {

/// Of everything but the checksum itself. The tensors are dense and on the CPU.
std::string checksum(const TensorFile& file) {
  Digest digest;
  for (const auto& [key, value] : file.metadata) {
    if (key != "checksum") digest.add(key + value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    digest.add(fmt::format("{} {} {}", name, name_of(tensor.dtype()), tensor.shape()));
    digest.add({tensor.view().as<char>(), tensor.bytes()});
  }
  return digest.text();
}

Runtime& runtime_of(const Optimizer& optimizer) {
  return optimizer.trained().front().gradient.device().runtime();
}

}  // namespace

void RunState::bind(Settings& settings) {
  settings.bind("step", step).range(0);
  settings.bind("steps", steps).range(0);
  settings.bind("seconds", seconds).range(0);
  settings.bind("best_step", best_step).range(0);
  settings.bind("best_ap", best_ap);
  settings.bind("log_bytes", log_bytes).range(0);
  settings.bind("clip_hash", clip_hash);
  settings.bind("data_hash", data_hash);
}

TensorFile Checkpoint::of(const FileFormat& format, TensorMap weights, const Optimizer& optimizer,
                          const RunState& state) {
  TensorFile file = format.start();
  file.metadata["state"] = to_yaml(state);
  file.metadata["tuning"] = runtime_of(optimizer).tuning();
  file.tensors = std::move(weights);
  for (const auto& [name, moment] : optimizer.state()) file.tensors["optimizer." + name] = moment;
  for (auto& [name, tensor] : file.tensors) tensor = dense(tensor, tensor.dtype(), Device::cpu());
  file.metadata["checksum"] = checksum(file);
  return file;
}

Checkpoint Checkpoint::open(const FileFormat& format, const fs::path& path) {
  TensorFile file = format.open(path);
  require_input(metadata_of(file, "checksum", path) == checksum(file),
                "{}: does not match its checksum, so it is damaged", path.string());
  return {std::move(file), path};
}

Source Checkpoint::restore(Optimizer& optimizer, RunState& state) const {
  const auto saved = from_yaml<RunState>(metadata_of(file, "state", path), path.string());
  require_input(saved.clip_hash == state.clip_hash,
                "{}: was trained with other CLIP weights than the run now finds; restore them",
                path.string());
  require_input(saved.data_hash == state.data_hash,
                "{}: the training labels have changed since; restore them, or start a new run",
                path.string());

  for (const auto& [name, moment] : optimizer.state()) {
    const auto found = file.tensors.find("optimizer." + name);
    require_input(found != file.tensors.end() && found->second.shape() == moment.shape(),
                  "{}: has no optimizer.{} of shape {}; was recipe.yaml changed?", path.string(),
                  name, moment.shape());
    moment.assign(found->second);
  }
  optimizer.steps = saved.step;
  runtime_of(optimizer).restore_tuning(metadata_of(file, "tuning", path));
  state = saved;
  return {file.tensors, path.string()};
}

}  // namespace ppap
