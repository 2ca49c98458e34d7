// Trains a classifier's prompts, with SGD as the methods' authors do.
#pragma once

#include "ppap/prompt/classifier.h"

namespace ppap::prompt {

/// Means over an epoch's steps.
struct EpochReport {
  int64_t epoch = 0, step = 0;  // done so far
  double rate = 0, loss = 0, accuracy = 0;
};

struct Effort {
  int64_t steps = 0, pictures = 0;
  double seconds = 0;
};

/// Runs the recipe's epochs on `pictures`, or for `seconds` if that is not 0. The prompts of the
/// last step stay in `params`.
Effort train(Params& params, const Classifier& model, const Classes& classes,
             const std::vector<LabelledImage>& pictures, double seconds,
             const std::function<void(const EpochReport&)>& after_epoch);

}  // namespace ppap::prompt
