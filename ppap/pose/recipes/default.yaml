# Quick to good accuracy on a few hundred pictures: the first 8 blocks of CLIP's ViT-B/16 at 128 px.
clip: timm/vit_base_patch16_clip_224.openai
normalisation: clip
image_size: 128
blocks: 8
frozen_blocks: 2
drop_path: 0.05
head_width: 256
head_stages: 2
coding: udp
target_sigma: 1.5

epochs: 40
batch: 8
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
learning_rate: 2e-3
backbone_rate: 0.05
layer_decay: 0.85
weight_decay: 0.05
schedule: cosine
warmup: 0.08
validate_every: 0
