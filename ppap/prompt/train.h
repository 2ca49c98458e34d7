// Trains a classifier's prompts, with SGD as the methods' authors do.
#pragma once

#include "ppap/common/run_folder.h"
#include "ppap/prompt/classifier.h"

namespace ppap::prompt {

inline constexpr RunKind prompt_run{{"ppap-prompt-checkpoint", 1, "ppap prompt train"},
                                    "epoch,step,learning_rate,loss,accuracy"};

struct Effort {
  int64_t steps = 0, resumed_step = 0;
  double pictures_a_second = 0;
};

/// Runs the recipe's epochs on `pictures`, or for `seconds` if that is not 0, from the folder's
/// checkpoint if it has one. The prompts of the last step stay in `params`. On SIGINT or SIGTERM it
/// saves a checkpoint and throws.
Effort train(Params& params, const Classifier& model, const Classes& classes,
             const std::vector<LabelledImage>& pictures, double seconds,
             const std::string& clip_hash, RunFolder& folder);

}  // namespace ppap::prompt
