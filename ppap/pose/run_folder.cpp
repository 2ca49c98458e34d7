#include "ppap/pose/run_folder.h"

#include <dirent.h>
#include <sys/file.h>

#include <cstdio>

#include "ppap/common/json.h"

namespace ppap::pose {
namespace {

constexpr FileFormat checkpoint_format{"ppap-pose-checkpoint", 1};
constexpr const char* checkpoint_name = "checkpoint.safetensors";

constexpr const char* log_columns[] = {
    "step", "epoch", "seconds", "rate",       "loss",          "pred",    "spatial", "feature",
    "div",  "kl",    "mu_norm", "sigma_norm", "gradient_norm", "skipped", "AP",      "PCK"};

template <class Keys>
Keys read_yaml(const fs::path& path) {
  return from_yaml<Keys>(map_file(path).bytes, path.string());
}

}  // namespace

void RunSettings::bind(Settings& settings) {
  settings.bind("data", data);
  settings.bind("train_split", train_split);
  settings.bind("val_split", val_split);
  settings.bind("skeleton", skeleton);
  settings.bind("device", device);
  settings.bind("precision", precision);
  settings.bind("seconds", seconds).range(0);
}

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

RunFolder::RunFolder(const fs::path& path) : path_(path) {
  DIR* folder = opendir(path.c_str());
  require_input(folder != nullptr, "{}: cannot open the folder: {}", path.string(),
                std::strerror(errno));
  lock_ = std::shared_ptr<DIR>(folder, closedir);
  // A file system without locks is no reason to refuse.
  require_input(flock(dirfd(folder), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
                "{}: another ppap is training in this folder; stop it, or use another folder",
                path.string());
}

void RunFolder::check_free(const fs::path& path) {
  require_input(!path.empty(), "--out is empty; name a folder for the run");
  for (const char* name :
       {"run.yaml", "model.safetensors", checkpoint_name, "log.csv", "scores.json"}) {
    require_input(!fs::exists(path / name),
                  "{0}: already holds {1}; choose another --out, or carry on a stopped run with "
                  "`ppap train --resume {0}`",
                  path.string(), name);
  }
}

RunFolder RunFolder::create(const fs::path& path, const Recipe& recipe,
                            const RunSettings& settings) {
  std::error_code error;
  fs::create_directories(path, error);
  require_input(!error, "{}: cannot make the run's folder: {}; choose another --out", path.string(),
                error.message());
  RunFolder folder(path);
  check_free(path);
  // A run that was killed between the two writes below left just this recipe.
  const fs::path earlier = path / "recipe.yaml";
  require_input(!fs::exists(earlier) || map_file(earlier).bytes == to_yaml(recipe),
                "{}: would be overwritten; move it, or choose another --out", earlier.string());
  folder.save_recipe(recipe);
  write_file(path / "run.yaml", to_yaml(settings));
  return folder;
}

RunFolder RunFolder::open(const fs::path& path) {
  require_input(fs::exists(path / "run.yaml"),
                "{}: is not a run folder, as it has no run.yaml; give the --out of `ppap train`",
                path.string());
  return RunFolder(path);
}

Recipe RunFolder::recipe() const { return read_yaml<Recipe>(path_ / "recipe.yaml"); }

RunSettings RunFolder::settings() const { return read_yaml<RunSettings>(path_ / "run.yaml"); }

void RunFolder::save_recipe(const Recipe& recipe) const {
  write_file(path_ / "recipe.yaml", to_yaml(recipe));
}

void RunFolder::restart_log(int64_t bytes) const {
  const fs::path file = path_ / "log.csv";
  if (bytes == 0 || !fs::exists(file)) {
    write_file(file, join({std::begin(log_columns), std::end(log_columns)}, ",") + "\n");
  } else if (fs::file_size(file) > bytes) {
    fs::resize_file(file, bytes);
  }
}

int64_t RunFolder::log(const std::map<std::string, double>& values) const {
  std::vector<std::string> cells;
  for (const char* column : log_columns) {
    const auto found = values.find(column);
    const bool is_whole = found != values.end() && found->second == std::trunc(found->second);
    cells.push_back(
        found == values.end() ? "" : fmt::format("{:.{}g}", found->second, is_whole ? 12 : 6));
  }
  const fs::path path = path_ / "log.csv";
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "a"), std::fclose);
  const bool written = file && std::fputs((join(cells, ",") + "\n").c_str(), file.get()) >= 0 &&
                       std::fflush(file.get()) == 0;
  require(written, "{}: cannot write: {}", path.string(), std::strerror(errno));
  return std::ftell(file.get());
}

void RunFolder::save_checkpoint(const Learner& learner, const Optimizer& optimizer,
                                const RunState& state) const {
  TensorFile file = checkpoint_format.start();
  file.metadata["state"] = to_yaml(state);
  file.metadata["tuning"] = learner.network().params().device().runtime().tuning();
  file.tensors = learner.state();
  for (const auto& [name, moment] : optimizer.state()) file.tensors["optimizer." + name] = moment;
  save_safetensors(path_ / checkpoint_name, file);
}

void RunFolder::load_checkpoint(const Learner& learner, Optimizer& optimizer,
                                RunState& state) const {
  const fs::path path = path_ / checkpoint_name;
  if (!fs::exists(path)) return;
  const TensorFile file = checkpoint_format.open(path);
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
  learner.network().params().device().runtime().restore_tuning(metadata_of(file, "tuning", path));
  state = saved;
}

void RunFolder::finish(int64_t steps, const Scores& scores) const {
  const Json summary = Json::object(
      {{"steps", steps}, {"AP", scores.ap}, {"PCK", scores.pck}, {"instances", scores.instances}});
  write_file(path_ / "scores.json", summary.dump() + "\n");
  fs::remove(path_ / checkpoint_name);
}

}  // namespace ppap::pose
