"""Sizes and settings, under the keys of docs/files.md."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import yaml


@dataclass(frozen=True)
class Towers:
    """The defaults are ViT-B/16. In files, the first underscore of a key is a dot."""

    image_kind: str = "vit"
    image_size: int = 224
    image_width: int = 768
    image_heads: int = 12
    image_patch: int = 16
    image_depth: int = 12
    image_stages: tuple[int, ...] = ()
    text_width: int = 512
    text_heads: int = 8
    text_depth: int = 12
    text_context: int = 77
    embedding: int = 512
    activation: str = "quick_gelu"

    @property
    def stride(self) -> int:
        return self.image_patch if self.image_kind == "vit" else 2 << len(self.image_stages)

    @property
    def channels(self) -> int:
        return self.image_width * (1 if self.image_kind == "vit" else self.stride)


@dataclass(frozen=True)
class Recipe:
    """The defaults are paper-vitb."""

    method: str = "ppap"
    fusion: str = "ensemble"
    image_size: int = 256
    pixel_mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    pixel_deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
    padding: float = 1.25
    coding: str = "plain"
    target_sigma: float = 2
    head_width: int = 256
    head_stages: int = 0
    upsampler_width: int = 0
    templates: int = 2
    samples: int = 2
    context_length: int = 8
    prompt_heads: int = 8
    mean_residual: bool = True
    initial_log_variance: float = 0
    decoder_width: int = 256
    drop_path: float = 0.4
    decoder_dropout: float = 0.1
    spatial_weight: float = 1
    gamma: float = 5e-4
    beta: float = 1e-5
    batch: int = 64
    learning_rate: float = 3e-4
    weight_decay: float = 2.5e-5
    backbone_rate: float = 0.1

    def stages(self, towers: Towers) -> int:
        return self.head_stages or round(math.log2(towers.stride / 4))


RN50 = Towers("resnet", image_width=64, image_heads=32, image_stages=(3, 4, 6, 3), embedding=1024)
VIT_L = Towers(
    image_width=1024,
    image_heads=16,
    image_patch=14,
    image_depth=24,
    text_width=768,
    text_heads=12,
    embedding=768,
)
TINY_TOWERS = Towers(
    "resnet",
    image_size=128,
    image_width=16,
    image_heads=4,
    image_stages=(1, 2, 3),
    text_width=64,
    text_heads=4,
    text_depth=2,
    embedding=64,
)
TINY = Recipe(
    image_size=128,
    coding="udp",
    target_sigma=1.5,
    head_width=64,
    prompt_heads=4,
    batch=16,
    learning_rate=4e-3,
    weight_decay=0.05,
    backbone_rate=1,
)
CLAMP = Recipe(method="clamp", templates=1, batch=128, learning_rate=5e-4, weight_decay=1e-4)
RECIPES = {
    "tiny": (TINY, TINY_TOWERS),
    "paper-rn50": (Recipe(upsampler_width=256, backbone_rate=1), RN50),
    "paper-vitb": (Recipe(), Towers()),
    "paper-vitl": (Recipe(image_size=224), VIT_L),
    "clamp-rn50": (replace(CLAMP, upsampler_width=256, backbone_rate=1, spatial_weight=0.4), RN50),
    "clamp-vitb": (replace(CLAMP, spatial_weight=2), Towers()),
    "clamp-vitl": (replace(CLAMP, image_size=224), VIT_L),
}


def to_yaml(settings: Recipe | Towers) -> str:
    """The keys that differ from their defaults."""
    changed = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if value != field.default:
            key = field.name.replace("_", ".", 1) if isinstance(settings, Towers) else field.name
            changed[key] = list(value) if isinstance(value, tuple) else value
    return yaml.safe_dump(changed, sort_keys=False)


def from_yaml(kind: type[Recipe] | type[Towers], text: str) -> dict[str, Any]:
    """Arguments for `kind`, from the keys that it knows."""
    given = {key.replace(".", "_"): value for key, value in yaml.safe_load(text).items()}
    # YAML 1.1 reads 1e-05 as text, so each value takes its field's declared type.
    return {
        field.name: field.type(given[field.name])
        for field in fields(kind)
        if field.name in given and callable(field.type)
    }
