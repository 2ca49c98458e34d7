"""CLIP's towers under OpenAI's names, with positions for the pose model's own grid.

An image tower gives the features F [B, C, G, G], and its `embed` the memory M [B, 1 + G G, E].
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twin.config import Recipe, Towers
from twin.layers import Attention, start_normal, transformer

START, END = 256, 257  # random towers take bytes as tokens


def normal(deviation: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(deviation * torch.randn(shape))


class Vit(nn.Module):
    def __init__(self, towers: Towers, grid: int, drop_path: float) -> None:
        super().__init__()
        width, patch = towers.image_width, towers.image_patch
        self.conv1 = nn.Conv2d(3, width, patch, patch, bias=False)
        self.class_embedding = normal(width**-0.5, width)
        self.positional_embedding = normal(width**-0.5, 1 + grid * grid, width)
        self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
        self.transformer = transformer(
            width, towers.image_heads, towers.image_depth, towers.activation, drop_path=drop_path
        )
        self.proj = normal(width**-0.5, width, towers.embedding)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """F, and what `embed` takes."""
        patches = self.conv1(pixels)
        first = (2 * self.class_embedding).to(patches.dtype).expand(len(pixels), 1, -1)
        x = torch.cat([first, patches.flatten(2).mT], 1) + self.positional_embedding.to(first.dtype)
        x = self.transformer(self.ln_pre(x).to(first.dtype))
        return x[:, 1:].mT.reshape(patches.shape), x

    def embed(self, tokens: Tensor) -> Tensor:
        return self.ln_post(tokens) @ self.proj


def pooled(x: Tensor, stride: int) -> Tensor:
    return F.avg_pool2d(x, stride) if stride > 1 else x


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.conv1, self.bn1 = conv_norm(inputs, width, 1)
        self.conv2, self.bn2 = conv_norm(width, width, 3)
        self.conv3, self.bn3 = conv_norm(width, 4 * width, 1)
        nn.init.zeros_(self.bn3.weight)
        self.downsample = nn.Sequential(*conv_norm(inputs, 4 * width, 1) * (inputs != 4 * width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        y = self.bn3(self.conv3(pooled(y, self.stride)))
        return y.add_(self.downsample(pooled(x, self.stride))).relu_()


class AttentionPool(Attention):
    def __init__(self, towers: Towers, grid: int) -> None:
        super().__init__(towers.image_heads)
        width = towers.channels
        self.positional_embedding = normal(width**-0.5, 1 + grid * grid, width)
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, width) for _ in range(3))
        self.c_proj = nn.Linear(width, towers.embedding)
        start_normal(self, width**-0.5)

    def forward(self, features: Tensor) -> Tensor:
        x = features.flatten(2).mT
        x = torch.cat([x.mean(1, keepdim=True), x], 1) + self.positional_embedding.to(x.dtype)
        return self.c_proj(self.attend(self.q_proj(x), self.k_proj(x), self.v_proj(x)))


class ResNet(nn.Module):
    def __init__(self, towers: Towers, grid: int) -> None:
        super().__init__()
        width = inputs = towers.image_width
        self.conv1, self.bn1 = conv_norm(3, width // 2, 3, stride=2)
        self.conv2, self.bn2 = conv_norm(width // 2, width // 2, 3)
        self.conv3, self.bn3 = conv_norm(width // 2, width, 3)
        self.stages = []
        for stage, depth in enumerate(towers.image_stages):
            blocks = nn.Sequential()
            for i in range(depth):
                blocks.append(Bottleneck(inputs, width << stage, 2 if stage and not i else 1))
                inputs = 4 * width << stage
            self.add_module(f"layer{stage + 1}", blocks)
            self.stages.append(blocks)
        self.attnpool = AttentionPool(towers, grid)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for conv, norm in (self.conv1, self.bn1), (self.conv2, self.bn2), (self.conv3, self.bn3):
            x = norm(conv(x)).relu_()
        x = pooled(x, 2)
        for stage in self.stages:
            x = stage(x)
        return x, x

    def embed(self, features: Tensor) -> Tensor:
        return self.attnpool(features)


class Clip(nn.Module):
    """The image tower, and the frozen text tower if it is wanted."""

    def __init__(self, towers: Towers, recipe: Recipe, with_text: bool) -> None:
        super().__init__()
        if with_text:
            width = towers.text_width
            self.token_embedding = nn.Embedding(END + 1, width)
            nn.init.normal_(self.token_embedding.weight, std=0.02)
            self.positional_embedding = normal(0.01, towers.text_context, width)
            self.transformer = transformer(
                width, towers.text_heads, towers.text_depth, towers.activation, causal=True
            )
            start_normal(self.transformer, width**-0.5)
            self.ln_final = nn.LayerNorm(width)
            self.text_projection = normal(width**-0.5, width, towers.embedding)
            self.logit_scale = normal(1)
            self.requires_grad_(False)
        grid = recipe.image_size // towers.stride
        is_vit = towers.image_kind == "vit"
        self.visual = Vit(towers, grid, recipe.drop_path) if is_vit else ResNet(towers, grid)

    def encode_text(self, ids: Tensor, learned: Tensor) -> Tensor:
        """ids [n, length] has END + 1 + i for row i of `learned`, and is padded after END."""
        x = F.embedding(ids, torch.cat([self.token_embedding.weight, learned]))
        x = x + self.positional_embedding[: ids.shape[1]]
        x = self.transformer(x.to(self.text_projection.dtype))
        ends = x.take_along_dim((ids == END).int().argmax(1)[:, None, None], 1)[:, 0]
        return self.ln_final(ends) @ self.text_projection
