// A training run from start or checkpoint to end: plan, log, checkpoints and validation.
#pragma once

#include "nn/trainer.h"
#include "ppap/common/run_folder.h"
#include "ppap/pose/batches.h"
#include "ppap/pose/model_file.h"

namespace ppap::pose {

inline constexpr RunKind pose_run{
    {"ppap-pose-checkpoint", 1, "ppap train"},
    "step,epoch,seconds,rate,loss,pred,spatial,feature,div,kl,mu_norm,sigma_norm,gradient_norm,"
    "skipped,AP,PCK"};

/// What a run needs besides its recipe.
struct RunSettings {
  std::string data, train_split, val_split, skeleton;
  std::string device, precision;
  double seconds = 0;  // the budget of the whole command, or 0

  void bind(Settings& settings);
};

struct Outcome {
  int64_t steps = 0, resumed_step = 0;
  Predictor::Evaluation evaluation;  // of the saved model, on the validation split
};

class Training {
 public:
  /// Opens the CLIP and builds the model, so whatever is wrong with them is refused here, before
  /// there is a run folder. The two sets must outlive this.
  Training(const Recipe& recipe, const PoseSet& train, const PoseSet& val, Device device,
           DType dtype, const Recipe::Adjust& adjust = {});

  /// With the CLIP and its sizes filled in.
  const Recipe& recipe() const { return recipe_; }

  /// Loads the model that the recipe's `init` names, if any and only once, and says what it kept.
  void start_from_init();

  /// Trains from the folder's checkpoint, if it has one, and saves the model. `started` is when the
  /// command began, by now(), and `budget` is RunSettings::seconds. On SIGINT or SIGTERM it saves a
  /// checkpoint and throws. Every rank calls it.
  Outcome run(RunFolder& folder, double started, double budget);

 private:
  class Loop;

  Predictor::Evaluation validate() const;
  void save(const RunFolder& folder) const;

  Recipe recipe_;
  const PoseSet &train_, &val_;
  Clip clip_;
  Params params_;
  Learner learner_;
  Optimizer optimizer_;
  TrainingBatches batches_;
  RunState state_;
  bool awaits_init_ = !recipe_.init.empty();
};

}  // namespace ppap::pose
