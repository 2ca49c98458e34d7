#include "ppap/pose/run_folder.h"

#include <dirent.h>
#include <sys/file.h>

#include <cstdio>

#include "ppap/common/json.h"
#include "ppap/common/progress.h"
#include "tensor/ranks.h"

namespace ppap::pose {
namespace {

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* previous_name = "checkpoint.previous.safetensors";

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

RunFolder::RunFolder(const fs::path& path) : path_(path) {
  if (!ranks::is_leader()) return;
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
  if (!ranks::is_leader()) return;
  require_input(!path.empty(), "--out is empty; name a folder for the run");
  for (const char* name : {"run.yaml", "model.safetensors", checkpoint_name, previous_name,
                           "log.csv", "scores.json"}) {
    require_input(!fs::exists(path / name),
                  "{0}: already holds {1}; choose another --out, or carry on a stopped run with "
                  "`ppap train --resume {0}`",
                  path.string(), name);
  }
}

RunFolder RunFolder::create(const fs::path& path, const Recipe& recipe,
                            const RunSettings& settings) {
  std::error_code error;
  if (ranks::is_leader()) fs::create_directories(path, error);
  require_input(!error, "{}: cannot make the run's folder: {}; choose another --out", path.string(),
                error.message());
  RunFolder folder(path);
  check_free(path);
  if (ranks::is_leader()) {
    // A run that was killed between the two writes below left just this recipe.
    const fs::path earlier = path / "recipe.yaml";
    require_input(!fs::exists(earlier) || map_file(earlier).bytes == to_yaml(recipe),
                  "{}: would be overwritten; move it, or choose another --out", earlier.string());
    folder.save_recipe(recipe);
    write_file(path / "run.yaml", to_yaml(settings));
  }
  ranks::from_leader("");  // the others wait for the files
  return folder;
}

RunFolder RunFolder::open(const fs::path& path) {
  require_input(fs::exists(path / "run.yaml"),
                "{}: is not a run folder, as it has no run.yaml; give the --out of `ppap train`",
                path.string());
  RunFolder folder(path);
  // A process that is killed while it saves leaves its draft behind.
  for (const fs::path& file : fs::directory_iterator(path)) {
    const fs::path target = file.stem().stem();
    const bool is_ours = target == checkpoint_name || target == folder.model().filename();
    if (is_ours && file.extension() == ".part" && ranks::is_leader()) fs::remove(file);
  }
  return folder;
}

Recipe RunFolder::recipe() const { return read_yaml<Recipe>(path_ / "recipe.yaml"); }

RunSettings RunFolder::settings() const { return read_yaml<RunSettings>(path_ / "run.yaml"); }

void RunFolder::save_recipe(const Recipe& recipe) const {
  if (ranks::is_leader()) write_file(path_ / "recipe.yaml", to_yaml(recipe));
}

void RunFolder::restart_log(int64_t bytes) const {
  if (!ranks::is_leader()) return;
  const fs::path file = path_ / "log.csv";
  if (bytes == 0 || !fs::exists(file)) {
    write_file(file, join({std::begin(log_columns), std::end(log_columns)}, ",") + "\n");
  } else if (fs::file_size(file) > bytes) {
    fs::resize_file(file, bytes);
  }
}

int64_t RunFolder::log(const std::map<std::string, double>& values) const {
  if (!ranks::is_leader()) return 0;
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
                                const RunState& state) {
  if (!ranks::is_leader()) return;
  if (newest_is_whole_) fs::rename(path_ / checkpoint_name, path_ / previous_name);
  save_safetensors(path_ / checkpoint_name, Checkpoint::of(learner, optimizer, state));
  newest_is_whole_ = true;
}

std::optional<Checkpoint> RunFolder::open_checkpoint() {
  std::vector<std::string> faults;
  for (const char* name : {checkpoint_name, previous_name}) {
    if (!fs::exists(path_ / name)) continue;
    try {
      Checkpoint checkpoint = Checkpoint::open(path_ / name);
      if (!faults.empty()) say("warning: {}; going back to the previous checkpoint", faults[0]);
      newest_is_whole_ = name == checkpoint_name;
      return checkpoint;
    } catch (const InputError& error) {
      faults.emplace_back(error.what());
    }
  }
  require_input(faults.empty(), "{}\nWithout its checkpoints, the run would start from step 0",
                join(faults, "\n"));
  return {};
}

void RunFolder::finish(int64_t steps, const Scores& scores) const {
  if (!ranks::is_leader()) return;
  const Json summary = Json::object(
      {{"steps", steps}, {"AP", scores.ap}, {"PCK", scores.pck}, {"instances", scores.instances}});
  write_file(path_ / "scores.json", summary.dump() + "\n");
  for (const char* name : {checkpoint_name, previous_name}) fs::remove(path_ / name);
}

}  // namespace ppap::pose
