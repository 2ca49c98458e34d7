# CLAMP on ResNet-50, as published.
clip: timm/resnet50_clip.openai
towers:
  image: {kind: resnet, width: 64, heads: 32, stages: [3, 4, 6, 3]}
  embedding: 1024
upsampler_width: 256
drop_path: 0
backbone_rate: 1
decay_biases: false

method: clamp
learning_rate: 5e-4
weight_decay: 1e-4
batch: 128
micro_batch: 32  # published as four GPUs, each with its own batch-norm statistics
spatial_weight: 0.4
