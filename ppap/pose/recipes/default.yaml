# The best accuracy per minute that we have measured.
clip: timm/vit_base_patch16_clip_224.openai
normalisation: clip
image_size: 128
blocks: 0
frozen_blocks: 0
drop_path: 0.1
head_width: 256
head_stages: 2
coding: udp
target_sigma: 1.5
initial_log_variance: 0

epochs: 40
batch: 8
last_batch: fill
augment: {half_body_chance: 0, scale: 0.2, rotation: 20}
learning_rate: 1e-3
backbone_rate: 0.05
layer_decay: 0.9
weight_decay: 0.05
max_gradient_norm: 0
schedule: cosine
warmup: 0.05
validate_every: 0
