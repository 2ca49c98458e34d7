# Quick to good accuracy, on the first blocks of CLIP's ViT-B/16.
clip: timm/vit_base_patch16_clip_224.openai
normalisation: clip

# `ppap train --recipe default` chooses these seven anew (sizing.cpp). A copy of this file keeps them.
image_size: 192
target_sigma: 1.5
blocks: 7
frozen_blocks: 2
drop_path: 0
epochs: 25
batch: 8

padding: 1.15
head_width: 128
head_stages: 2
coding: udp
# All prompts then begin alike, so the text tower has a third of the work.
gkp: false
context_length: 4
spatial_weight: 0

last_batch: fill
augment:
  half_body_chance: 0
  scale: 0.2
  rotation: 20
  # For tracking without boxes
  jitter: 0.04
  loose_chance: 0.2
  loose: 2.5
  empty_chance: 0.05
learning_rate: 1.5e-3
backbone_rate: 0.06
layer_decay: 0.8
weight_decay: 0.05
beta2: 0.98
schedule: plateau
warmup: 0.08
validate_every: 0
