# PPAP on ViT-B/16, as published. These are every key's defaults.
clip: timm/vit_base_patch16_clip_224.openai
