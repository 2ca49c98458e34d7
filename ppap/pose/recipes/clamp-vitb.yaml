# CLAMP on ViT-B/16, as published.
clip: timm/vit_base_patch16_clip_224.openai

method: clamp
learning_rate: 5e-4
weight_decay: 1e-4
batch: 128
micro_batch: 32  # published as four GPUs, each with its own batch-norm statistics
spatial_weight: 2
