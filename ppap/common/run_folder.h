// A training run's folder: its settings, its log and its checkpoints.
#pragma once

#include <optional>

#include "ppap/common/checkpoint.h"
#include "ppap/common/json.h"

namespace ppap {

/// What sets pose runs and prompt runs apart.
struct RunKind {
  FileFormat checkpoint;
  std::string_view log_header;
};

/// While one lives, no other job can open the folder. Every rank reads it, and makes the same
/// calls; only the leader's write anything.
class RunFolder {
 public:
  /// Throws an InputError if a new run in `path` would overwrite something.
  static void check_free(const RunKind& kind, const fs::path& path);
  /// `recipe` and `settings`, which is whatever else the run needs, are YAML.
  static RunFolder create(const RunKind& kind, const fs::path& path, const std::string& recipe,
                          const std::string& settings);
  static RunFolder open(const RunKind& kind, const fs::path& path);

  const fs::path& path() const { return path_; }
  fs::path model() const { return path_ / "model.safetensors"; }
  fs::path recipe() const { return path_ / "recipe.yaml"; }
  fs::path settings() const { return path_ / "run.yaml"; }
  fs::path scores() const { return path_ / "scores.json"; }
  void save_recipe(const std::string& yaml) const;
  /// What to tell the user of a run that stops early.
  std::string how_to_resume() const;

  /// Starts log.csv or, for a resumed run, cuts it back to `bytes`.
  void restart_log(int64_t bytes) const;
  /// Adds a row, with the columns that `values` lacks left empty. Returns the log's new size.
  int64_t log(const std::map<std::string, double>& values) const;

  /// After each tenth of the run and at least every ten minutes, unless writing would then take
  /// over `checkpoint_share` of the time. `state.seconds` must be up to date.
  bool checkpoint_is_due(const RunState& state) const;
  static constexpr double checkpoint_share = 0.05;
  /// The one before it is kept too.
  void save_checkpoint(TensorMap weights, const Optimizer& optimizer, const RunState& state);
  /// The newest that is whole, or none if the run has not saved one yet.
  std::optional<Checkpoint> open_checkpoint();

  bool finished() const { return fs::exists(scores()); }
  /// Writes the scores, and removes the checkpoints, which are each three times the model's size.
  void finish(const Json& summary) const;

 private:
  RunFolder(const RunKind& kind, const fs::path& path);

  RunKind kind_;
  fs::path path_;
  std::shared_ptr<void> lock_;
  bool newest_is_whole_ = false;
  double saved_at_, saving_took_ = 0;
};

}  // namespace ppap
