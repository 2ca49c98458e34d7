// A run's folder: its settings, its log and its checkpoint.
#pragma once

#include "ppap/pose/model_file.h"

namespace ppap::pose {

/// What a run needs besides its recipe.
struct RunSettings {
  std::string data, train_split, val_split, skeleton;
  std::string device, precision;
  double seconds = 0;  // the budget of the whole command, or 0

  void bind(Settings& settings);
};

/// Where a run stands. Data order, augmentation and noise follow from the seed and the step.
struct RunState {
  int64_t step = 0;
  int64_t steps = 0;      // 0 while a time budget has not yet been turned into steps
  double seconds = 0;     // spent so far
  int64_t best_step = 0;  // that of the saved model, if periodic validation chose one
  double best_ap = 0;
  int64_t log_bytes = 0;
  /// What the run was started on: the CLIP's hash, and a digest of the training labels.
  std::string clip_hash, data_hash;

  void bind(Settings& settings);
};

/// While one lives, no other process can open the folder.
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

  void save_checkpoint(const Learner& learner, const Optimizer& optimizer,
                       const RunState& state) const;
  /// Does nothing if there is none. It must agree with the hashes that `state` comes with.
  void load_checkpoint(const Learner& learner, Optimizer& optimizer, RunState& state) const;

  bool finished() const { return fs::exists(path_ / "scores.json"); }
  /// Writes scores.json, and removes the checkpoint, which is three times the model's size.
  void finish(int64_t steps, const Scores& scores) const;

 private:
  explicit RunFolder(const fs::path& path);

  fs::path path_;
  std::shared_ptr<void> lock_;
};

}  // namespace ppap::pose
