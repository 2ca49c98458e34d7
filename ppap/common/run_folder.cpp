#include "ppap/common/run_folder.h"

#include <dirent.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include "ppap/common/progress.h"
#include "tensor/ranks.h"

namespace ppap {
namespace {

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* previous_name = "checkpoint.previous.safetensors";

constexpr double longest_checkpoint_interval = 600;  // seconds

}  // namespace

RunFolder::RunFolder(const RunKind& kind, const fs::path& path)
    : kind_(kind), path_(path), saved_at_(now()) {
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

void RunFolder::check_free(const RunKind& kind, const fs::path& path) {
  if (!ranks::is_leader()) return;
  require_input(!path.empty(), "--out is empty; name a folder for the run");
  for (const char* name : {"run.yaml", "model.safetensors", checkpoint_name, previous_name,
                           "log.csv", "scores.json"}) {
    require_input(!fs::exists(path / name),
                  "{0}: already holds {1}; choose another --out, or carry on a stopped run with "
                  "`{2} --resume {0}`",
                  path.string(), name, kind.checkpoint.command);
  }
}

RunFolder RunFolder::create(const RunKind& kind, const fs::path& path, const std::string& recipe,
                            const std::string& settings) {
  std::error_code error;
  if (ranks::is_leader()) fs::create_directories(path, error);
  require_input(!error, "{}: cannot make the run's folder: {}; choose another --out", path.string(),
                error.message());
  RunFolder folder(kind, path);
  check_free(kind, path);
  if (ranks::is_leader()) {
    // A run that was killed between the two writes below left just this recipe.
    const fs::path earlier = folder.recipe();
    require_input(!fs::exists(earlier) || map_file(earlier).bytes == recipe,
                  "{}: would be overwritten; move it, or choose another --out", earlier.string());
    folder.save_recipe(recipe);
    write_file(folder.settings(), settings);
  }
  ranks::from_leader("");  // the others wait for the files
  return folder;
}

RunFolder RunFolder::open(const RunKind& kind, const fs::path& path) {
  require_input(fs::exists(path / "run.yaml"),
                "{}: is not a run folder, as it has no run.yaml; give the --out of `{}`",
                path.string(), kind.checkpoint.command);
  RunFolder folder(kind, path);
  // A process that is killed while it saves leaves its draft behind.
  for (const fs::path& file : fs::directory_iterator(path)) {
    const fs::path target = file.stem().stem();
    const bool is_ours = target == checkpoint_name || target == folder.model().filename();
    if (is_ours && file.extension() == ".part" && ranks::is_leader()) fs::remove(file);
  }
  return folder;
}

void RunFolder::save_recipe(const std::string& yaml) const {
  if (ranks::is_leader()) write_file(recipe(), yaml);
}

std::string RunFolder::how_to_resume() const {
  return fmt::format("carry on with `{} --resume {}`", kind_.checkpoint.command, path_.string());
}

void RunFolder::restart_log(int64_t bytes) const {
  if (!ranks::is_leader()) return;
  const fs::path file = path_ / "log.csv";
  if (bytes == 0 || !fs::exists(file)) {
    write_file(file, std::string(kind_.log_header) + "\n");
  } else if (fs::file_size(file) > bytes) {
    fs::resize_file(file, bytes);
  }
}

int64_t RunFolder::log(const std::map<std::string, double>& values) const {
  if (!ranks::is_leader()) return 0;
  std::vector<std::string> cells;
  for (const std::string& column : split_list(kind_.log_header)) {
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

bool RunFolder::checkpoint_is_due(const RunState& state) const {
  const double expected = state.steps > 0 ? state.seconds / state.step * state.steps : INFINITY;
  const double wanted = std::max({0.1, expected / 10, saving_took_ / checkpoint_share});
  return now() - saved_at_ >= std::min(wanted, longest_checkpoint_interval);
}

void RunFolder::save_checkpoint(TensorMap weights, const Optimizer& optimizer,
                                const RunState& state) {
  const double before = now();
  if (ranks::is_leader()) {
    if (newest_is_whole_) fs::rename(path_ / checkpoint_name, path_ / previous_name);
    save_safetensors(path_ / checkpoint_name,
                     Checkpoint::of(kind_.checkpoint, std::move(weights), optimizer, state));
  }
  newest_is_whole_ = true;
  saved_at_ = now();
  saving_took_ = saved_at_ - before;
}

std::optional<Checkpoint> RunFolder::open_checkpoint() {
  std::vector<std::string> faults;
  for (const char* name : {checkpoint_name, previous_name}) {
    if (!fs::exists(path_ / name)) continue;
    try {
      Checkpoint checkpoint = Checkpoint::open(kind_.checkpoint, path_ / name);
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

void RunFolder::finish(const Json& summary) const {
  if (!ranks::is_leader()) return;
  write_file(scores(), summary.dump() + "\n");
  for (const char* name : {checkpoint_name, previous_name}) fs::remove(path_ / name);
}

}  // namespace ppap
