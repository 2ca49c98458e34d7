# PPAP on ResNet-50, as published.
clip: timm/resnet50_clip.openai
towers:
  image: {kind: resnet, width: 64, heads: 32, stages: [3, 4, 6, 3]}
  embedding: 1024
upsampler_width: 256
drop_path: 0
backbone_rate: 1
decay_biases: false
