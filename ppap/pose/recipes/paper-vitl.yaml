# PPAP on ViT-L/14, as published.
clip: timm/vit_large_patch14_clip_224.openai
towers:
  image: {width: 1024, heads: 16, patch: 14, depth: 24}
  text: {width: 768, heads: 12}
  embedding: 768
image_size: 224  # 16 patches of 14 pixels
recompute: true  # to train in 16 GiB
