# A small ResNet from random weights: no download, and it learns in minutes on a laptop.
clip: random
towers:
  image: {kind: resnet, size: 128, width: 16, heads: 4, stages: [1, 2, 3]}
  text: {width: 64, heads: 4, depth: 2}
  embedding: 64
image_size: 128
head_width: 64
prompt_heads: 4
decoder_width: 64
coding: udp
target_sigma: 1.5
drop_path: 0

epochs: 81
batch: 16
last_batch: drop
augment: {half_body_chance: 0, scale: 0.2, rotation: 20}
learning_rate: 4e-3
backbone_rate: 1
weight_decay: 0.05
schedule: cosine
warmup_steps: 50
validate_every: 0
