"""From prompt encodings P and the image's memory M to score maps: PPAP's way and CLAMP's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twin.config import Recipe
from twin.layers import (
    CrossAttention,
    Dropout,
    Noise,
    SelfAttention,
    mlp,
    named,
    start_normal,
    unit,
    wide,
)


class Distribution(nn.Module):
    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.mean_mlp_norm, self.mean_mlp = nn.LayerNorm(width), mlp(width)
        self.variance_mlp_norm, self.variance_mlp = nn.LayerNorm(width), mlp(width)
        self.mean_attn_norm = nn.LayerNorm(width)
        self.mean_attn = SelfAttention(width, recipe.prompt_heads)
        self.variance_attn_norm, self.memory_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.variance_attn = CrossAttention(width, recipe.prompt_heads)
        self.noise = Noise()
        start_normal(self, 0.02)

    def forward(self, encodings: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """From P [K, Np, E]: mu [1, Np, K, E] and the log variance [B, Np, K, E]."""
        p = encodings.transpose(0, 1).flatten(0, 1)[None]
        mu = wide(self.mean_mlp(self.mean_mlp_norm(p))) + self.mean_attn(self.mean_attn_norm(p))
        if self.recipe.mean_residual:
            mu = mu + p
        spread = wide(self.variance_mlp(self.variance_mlp_norm(p))) + self.variance_attn(
            self.variance_attn_norm(p), self.memory_norm(memory)
        )
        spread = (spread + self.recipe.initial_log_variance).clamp(-10, 10)
        return mu.unflatten(1, (-1, len(encodings))), spread.unflatten(1, (-1, len(encodings)))


# Each fusion takes maps [B, Ns, K, G, G] to [B, K, G, G]. While training it also gets the targets
# [B, K, N, N] and their weights [B, K].


class EnsembleFusion(nn.Conv2d):
    def __init__(self, samples: int, keypoints: int) -> None:
        super().__init__(samples * keypoints, keypoints, 1)
        self.weight.data[:, :, 0, 0] = torch.eye(keypoints).repeat(1, samples) / samples
        nn.init.zeros_(self.bias)

    def forward(self, maps: Tensor, *_: Tensor) -> Tensor:
        return super().forward(maps.flatten(1, 2))


class HeuristicFusion(nn.Module):
    def forward(self, maps: Tensor, *labels: Tensor) -> Tensor:
        if not labels:
            return maps.mean(1)
        targets, weights = labels
        coarse = F.adaptive_avg_pool2d(targets, maps.shape[-1]).flatten(2)
        best = (unit(maps.detach().flatten(3)) * unit(coarse)[:, None]).sum(3).argmax(1)
        chosen = maps.take_along_dim(best[:, None, :, None, None], 1)[:, 0]
        return torch.where(weights[:, :, None, None] > 0, chosen, maps.mean(1))


class AttentionFusion(nn.Module):
    def __init__(self, keypoints: int, cells: int) -> None:
        super().__init__()
        self.query = nn.Parameter(0.02 * torch.randn(keypoints, cells))
        names = "q_proj", "k_proj", "v_proj", "proj"
        self.layers = nn.ModuleList(
            nn.ModuleDict({name: nn.Linear(cells, cells, bias=False) for name in names})
            for _ in range(2)
        )
        start_normal(self, 0.02)

    def forward(self, maps: Tensor, *_: Tensor) -> Tensor:
        x = maps.flatten(3).transpose(1, 2)  # [B, K, Ns, cells]
        q = self.query[:, None]
        for layer in self.layers:
            q = layer.q_proj(q)
            shares = (q @ layer.k_proj(x).mT / x.shape[-1] ** 0.5).softmax(-1)
            q = q + layer.proj(shares @ layer.v_proj(x))
        return q.reshape(maps[:, 0].shape)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.self_attn = CrossAttention(width, 4, bias=False, dropout=rate)
        self.cross_attn = CrossAttention(width, 4, bias=False, dropout=rate)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.GELU(),
            named(dropout=Dropout(rate)),
            nn.Linear(4 * width, width),
        )
        self.mlp.add_module("dropout", Dropout(rate))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        normed = self.norm1(x)
        x = x + self.self_attn(normed, normed)
        x = x + self.cross_attn(self.norm2(x), memory)
        return x + self.mlp(self.norm3(x))


class ContextDecoder(nn.Module):
    """CLAMP's correction R [B, K, E] to the prompts Q [1, K, E]."""

    def __init__(self, outer: int, recipe: Recipe) -> None:
        super().__init__()
        width, norm = recipe.decoder_width, nn.LayerNorm
        self.memory_proj = nn.Sequential(norm(outer), nn.Linear(outer, width), norm(width))
        self.text_proj = nn.Sequential(norm(outer), nn.Linear(outer, width))
        self.decoder = nn.ModuleList(DecoderLayer(width, recipe.decoder_dropout) for _ in range(3))
        self.out_proj = nn.Sequential(norm(width), nn.Linear(width, outer))
        start_normal(self, 0.02)

    def forward(self, prompts: Tensor, memory: Tensor) -> Tensor:
        x = self.text_proj(prompts).expand(len(memory), -1, -1)
        memory = self.memory_proj(memory)
        for layer in self.decoder:
            x = layer(x, memory)
        return self.out_proj(x)
