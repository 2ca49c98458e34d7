// The part of a pose model that prediction needs: crops and encoded prompts in, heatmaps out.
#pragma once

#include "ppap/clip/image_tower.h"
#include "ppap/pose/context_decoder.h"
#include "ppap/pose/fusion.h"
#include "ppap/pose/heatmap_head.h"

namespace ppap::pose {

/// What matters only while training.
struct NetworkOptions {
  double drop_path = 0, decoder_dropout = 0;
  int frozen_blocks = 0;
  bool recompute = false;
};

class Network {
 public:
  Network(const Scope& root, const Clip& clip, const ModelConfig& config, int keypoints,
          const NetworkOptions& options = {});

  /// The plain method gives only `heatmaps`.
  struct Outputs {
    Tensor heatmaps;      // [B, N, N, K]
    Tensor scores;        // S [B, G, G, K]
    Tensor embeddings;    // unit(M) [B, 1 + G G, E]
    Tensor prompts;       // z or T, wide [B, Ns, K, E]; absent if PPAP did not sample
    Tensor log_variance;  // PPAP: wide [B, Np, K, E]
  };

  /// From the text tower's encodings [K, Np, E], which the plain method does not have.
  PromptState prepare(const Tensor& encodings) const;
  /// `images` are u8 [B, size, size, 3]. `flatten_scores` replaces each score map by its mean, to
  /// see how much the head relies on the prompts.
  Outputs operator()(const Tensor& images, const PromptState& state, const Targets& targets = {},
                     bool flatten_scores = false) const;

  Params& params() const { return root_.params(); }
  const ModelConfig& config() const { return config_; }
  const CropConfig& crop() const { return crop_; }

 private:
  Outputs match_prompts(const Tensor& memory, const PromptState& state,
                        const Targets& targets) const;

  Scope root_;
  ModelConfig config_;
  CropConfig crop_;
  ImageTower tower_;
  HeatmapHead head_;
  std::optional<PromptDistribution> distribution_;  // PPAP
  std::optional<Fusion> fusion_;                    // PPAP
  std::optional<ContextDecoder> decoder_;           // CLAMP
};

}  // namespace ppap::pose
