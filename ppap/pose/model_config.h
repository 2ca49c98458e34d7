// The keys that define a trained pose model. A model file holds them, and one that lacks a key gets
// the default below, so these defaults must never change.
#pragma once

#include "data/crop.h"
#include "ppap/clip/config.h"

namespace ppap::pose {

enum class Method : uint8_t { ppap, clamp, plain };
enum class FusionKind : uint8_t { ensemble, heuristic, attention };

struct ModelConfig {
  static constexpr int decoder_heads = 4;

  Method method = Method::ppap;
  FusionKind fusion = FusionKind::ensemble;
  int image_size = 256, blocks = 0;
  double padding = 1.25;
  Coding coding = Coding::plain;
  double target_sigma = 2;
  bool flip_test = true, sample_at_test = false;
  int head_width = 256, head_stages = 0, upsampler_width = 0;
  int templates = 2, samples = 2, context_length = 8;
  bool gkp = true;
  int prompt_heads = 8;
  bool mean_residual = true;
  double initial_log_variance = 0;
  int decoder_width = 256;

  bool has_prompts() const { return method != Method::plain; }
  int template_count() const { return method == Method::ppap ? templates : 1; }
  /// How often the heads double the feature grid.
  int stages(const ClipConfig& towers) const;
  CropConfig crop(const ClipConfig& towers) const;

  void bind(Settings& settings);
  /// Throws an InputError that names `source` if the keys do not fit each other or the towers.
  void check(const ClipConfig& towers, const std::string& source) const;
};

}  // namespace ppap::pose
