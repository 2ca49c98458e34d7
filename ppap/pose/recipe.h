// A model and how to train it. docs/files.md explains each key; the defaults are the paper's.
#pragma once

#include <set>

#include "data/loader.h"
#include "nn/optimizer.h"
#include "nn/schedule.h"
#include "ppap/clip/clip.h"
#include "ppap/pose/model_config.h"

namespace ppap::pose {

struct Recipe {
  using Adjust = std::function<void(Recipe&)>;

  ModelConfig model;

  std::string clip = default_clip, vocabulary;
  std::string init;  // a model file to start from
  ClipConfig towers;
  enum class Pixels : uint8_t { imagenet, clip } normalisation = Pixels::imagenet;
  int frozen_blocks = 0;
  double drop_path = 0.4, decoder_dropout = 0.1;
  enum class Start : uint8_t { small, pytorch } upsampler_init = Start::small;

  double spatial_weight = 1, gamma = 5e-4, beta = 1e-5;
  bool diversity_loss = true, kl_loss = true;

  int epochs = 210, batch = 64;
  int64_t steps = 0;  // if not 0, the run's length instead of `epochs`
  uint64_t seed = 0;
  BatchOrder::Tail last_batch = BatchOrder::Tail::keep;
  Augmentation augmentation;

  double learning_rate = 3e-4, weight_decay = 2.5e-5, beta2 = 0.999;
  bool decay_biases = true;
  double backbone_rate = 0.1, layer_decay = 1, max_gradient_norm = 0;
  enum class Decay : uint8_t { drops, cosine, plateau } decay = Decay::drops;
  double warmup = 0;       // a share of the run; if 0, `warmup_steps` sets it
  int warmup_steps = 500;  // of a run of `epochs`

  int validate_every = 10;  // epochs; 0 is only at the end
  bool keep_best = true;
  int micro_batch = 0;
  bool recompute = false;
  double picture_cache = 1;  // GiB

  /// Not saved: what `default` leaves for fit_to_means to choose, less what the user has set.
  std::set<std::string> open_keys;

  /// A built-in recipe or a file, and then each "key=value" of `assignments`.
  static Recipe load(const std::string& name, const std::vector<std::string>& assignments = {});
  void bind(Settings& settings);
  void set(const std::string& assignment);

  /// Opens the CLIP that `clip` names, or makes a random one, and checks the recipe against it.
  /// `clip` and `towers` then describe what was opened, and `adjust` may act on them before the
  /// check.
  Clip open_clip(const Adjust& adjust = {});

  BatchOrder order(int samples) const { return {samples, batch, seed, last_batch}; }
  /// Turns `warmup_steps` into `warmup`, so that it scales if the run's length is then changed.
  void fix_warmup(int samples);
  int64_t length(int samples) const;
  Schedule schedule() const;
  OptimizerOptions optimizer() const;
};

std::vector<std::string> recipe_names();

/// As the paper's models normalise pixels.
Normalisation imagenet_normalisation();

}  // namespace ppap::pose
