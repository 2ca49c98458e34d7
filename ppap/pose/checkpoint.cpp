#include "ppap/pose/checkpoint.h"

#include <bit>

namespace ppap::pose {
namespace {

constexpr FileFormat checkpoint_format{"ppap-pose-checkpoint", 1};

/// FNV-1a on eight bytes at a time, with a rotation so that high bits reach low ones. Each step can
/// be undone, so a change to any one word always shows.
class Digest {
 public:
  void add(std::string_view bytes) {
    mix(bytes.size());
    uint64_t word = 0;
    for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
      std::memcpy(&word, bytes.data(), 8);
      mix(word);
    }
    for (const unsigned char byte : bytes) mix(byte);
  }
  std::string text() const { return fmt::format("{:016x}", hash_); }

 private:
  void mix(uint64_t word) { hash_ = std::rotl((hash_ ^ word) * 0x100000001b3, 29); }
  uint64_t hash_ = 0xcbf29ce484222325;
};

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

Runtime& runtime_of(const Learner& learner) {
  return learner.network().params().device().runtime();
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

std::string hash_labels(const PoseSet& set, const std::vector<int>& instances) {
  Digest digest;
  digest.add(join(set.skeleton.names));
  for (const int instance : instances) {
    for (const Keypoint& point : set.instances[instance].pose) {
      digest.add(point.labelled() ? fmt::format("{:.2f},{:.2f}", point.x, point.y) : "");
    }
  }
  return digest.text();
}

TensorFile Checkpoint::of(const Learner& learner, const Optimizer& optimizer,
                          const RunState& state) {
  TensorFile file = checkpoint_format.start();
  file.metadata["state"] = to_yaml(state);
  file.metadata["tuning"] = runtime_of(learner).tuning();
  file.tensors = learner.state();
  for (const auto& [name, moment] : optimizer.state()) file.tensors["optimizer." + name] = moment;
  for (auto& [name, tensor] : file.tensors) tensor = dense(tensor, tensor.dtype(), Device::cpu());
  file.metadata["checksum"] = checksum(file);
  return file;
}

Checkpoint Checkpoint::open(const fs::path& path) {
  TensorFile file = checkpoint_format.open(path);
  require_input(metadata_of(file, "checksum", path) == checksum(file),
                "{}: does not match its checksum, so it is damaged", path.string());
  return {std::move(file), path};
}

void Checkpoint::restore(const Learner& learner, Optimizer& optimizer, RunState& state) const {
  const auto saved = from_yaml<RunState>(metadata_of(file, "state", path), path.string());
  require_input(saved.clip_hash == state.clip_hash,
                "{}: was trained with other CLIP weights than recipe.yaml now names; restore them",
                path.string());
  require_input(saved.data_hash == state.data_hash,
                "{}: the training labels have changed since; restore them, or start a new run",
                path.string());

  learner.load({file.tensors, path.string()});
  for (const auto& [name, moment] : optimizer.state()) {
    const auto found = file.tensors.find("optimizer." + name);
    require_input(found != file.tensors.end() && found->second.shape() == moment.shape(),
                  "{}: has no optimizer.{} of shape {}; was recipe.yaml changed?", path.string(),
                  name, moment.shape());
    moment.assign(found->second);
  }
  optimizer.steps = saved.step;
  runtime_of(learner).restore_tuning(metadata_of(file, "tuning", path));
  state = saved;
}

}  // namespace ppap::pose
