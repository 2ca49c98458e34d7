// The options that `eval` and `predict` share.
#pragma once

#include "ppap/cli/command.h"
#include "ppap/pose/model_file.h"

namespace ppap::cli {

struct ModelOptions {
  fs::path path, vocabulary;
  pose::PredictOptions predict;
  bool no_flip = false, sample = false;
  uint64_t seed = 0;

  void add_to(const Command& command) {
    command.option("MODEL", path, "A model file, a run folder, or CLAMP's .pth").required();
    command.option("--batch", predict.batch, "Animals at a time").range(1, 4096);
    command.flag("--no-flip", no_flip, "Skip the flip test: twice as fast, a little less exact");
    command.flag("--sample", sample, "Sample PPAP's prompts, as training does");
    command.option("--seed", seed, "For sampling");
    command.option("--vocabulary", vocabulary,
                   "CLIP's merges.txt, for a .pth; by default the hub's");
  }

  pose::SavedModel open() const {
    pose::SavedModel saved = pose::SavedModel::open(path, vocabulary);
    require_input(!sample || saved.config.method == pose::Method::ppap,
                  "{}: is not a PPAP model, so it has nothing to sample; leave out --sample",
                  path.string());
    require_input(!predict.flatten_scores || saved.config.has_prompts(),
                  "{}: is a plain model, with no score maps; leave out --flatten-scores",
                  path.string());
    saved.config.flip_test &= !no_flip;
    saved.config.sample_at_test |= sample;
    return saved;
  }
};

}  // namespace ppap::cli
