# For `ppap demo`: the tiny model on smaller crops, for as long as generated animals need.
clip: random
towers:
  image: {kind: resnet, size: 96, width: 16, heads: 4, stages: [1, 2, 3]}
  text: {width: 64, heads: 4, depth: 2}
  embedding: 64
image_size: 96
padding: 1.4
head_width: 48
prompt_heads: 4
decoder_width: 64
coding: udp
target_sigma: 1
drop_path: 0

epochs: 6
batch: 8
last_batch: drop
augment: {shift_chance: 0, half_body_chance: 0, scale: 0.1, rotation: 8,
          jitter: 0.04, loose_chance: 0.25, loose: 2.5, empty_chance: 0.06}
learning_rate: 4e-3
beta2: 0.99
backbone_rate: 1
weight_decay: 0.05
schedule: cosine
warmup_steps: 50
validate_every: 0
