// A run's folder: its settings, its log and its checkpoints.
#pragma once

#include "ppap/pose/checkpoint.h"

namespace ppap::pose {

/// What a run needs besides its recipe.
struct RunSettings {
  std::string data, train_split, val_split, skeleton;
  std::string device, precision;
  double seconds = 0;  // the budget of the whole command, or 0

  void bind(Settings& settings);
};

/// While one lives, no other job can open the folder. Every rank reads it, and makes the same
/// calls; only the leader's write anything.
class RunFolder {
 public:
  /// Throws an InputError if a new run in `path` would overwrite something.
  static void check_free(const fs::path& path);
  static RunFolder create(const fs::path& path, const Recipe& recipe, const RunSettings& settings);
  static RunFolder open(const fs::path& path);

  const fs::path& path() const { return path_; }
  fs::path model() const { return path_ / "model.safetensors"; }
  Recipe recipe() const;
  RunSettings settings() const;
  void save_recipe(const Recipe& recipe) const;

  /// Starts log.csv or, for a resumed run, cuts it back to `bytes`.
  void restart_log(int64_t bytes) const;
  /// Adds a row, with the columns that `values` lacks left empty. Returns the log's new size.
  int64_t log(const std::map<std::string, double>& values) const;

  /// The one before it is kept too.
  void save_checkpoint(const Learner& learner, const Optimizer& optimizer, const RunState& state);
  /// The newest that is whole, or none if the run has not saved one yet.
  std::optional<Checkpoint> open_checkpoint();

  bool finished() const { return fs::exists(path_ / "scores.json"); }
  /// Writes scores.json, and removes the checkpoints, which are each three times the model's size.
  void finish(int64_t steps, const Scores& scores) const;

 private:
  explicit RunFolder(const fs::path& path);

  fs::path path_;
  std::shared_ptr<void> lock_;
  bool newest_is_whole_ = false;
};

}  // namespace ppap::pose
