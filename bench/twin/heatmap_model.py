"""What labs train today: a deconvolution head on a ResNet-50 that has learned ImageNet."""

from dataclasses import replace

from torch import Tensor, nn

from twin.config import RN50, TINY, Recipe
from twin.pose import Pose

# It gets the coding, schedule and augmentation that suit short runs.
HEATMAP_RECIPE = replace(
    TINY, method="plain", image_size=160, head_width=256, batch=8, learning_rate=1e-3
)


class Backbone(nn.Module):
    def __init__(self, name: str) -> None:
        import timm

        super().__init__()
        self.resnet = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.resnet.forward_features(pixels)
        return features, features


class HeatmapModel(Pose):
    def __init__(self, recipe: Recipe, backbone: str, prompts: list[str]) -> None:
        super().__init__(recipe, RN50, prompts)
        self.clip.visual = Backbone(backbone)
