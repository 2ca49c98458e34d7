"""Attention, transformer blocks and noise. Sequences are [B, S, width]."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def wide(x: Tensor) -> Tensor:
    """In f32, or f64 if it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit(x: Tensor) -> Tensor:
    return F.normalize(wide(x), dim=-1)


def start_normal(module: nn.Module, deviation: float) -> nn.Module:
    """Draws every matrix and filter anew, and zeroes their biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, SelfAttention):
            nn.init.normal_(layer.in_proj_weight, std=deviation)
    return module


class Noise(nn.Module):
    """Its path in the model is the noise's name. With `repeat`, the first draw is used for ever."""

    def __init__(self, normal: bool = True) -> None:
        super().__init__()
        self.sampler = torch.randn if normal else torch.rand
        self.repeat = False
        self.kept: Tensor | None = None

    def draw(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        if not self.repeat:
            return self.sampler(shape, device=device)
        if self.kept is None:
            self.kept = self.sampler(shape, device=device)
        return self.kept


class Dropout(Noise):
    def __init__(self, rate: float, whole_samples: bool = False) -> None:
        super().__init__(normal=False)
        self.rate, self.whole_samples = rate, whole_samples

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        draws = self.draw(x.shape[:1] if self.whole_samples else x.shape, x.device)
        factor = (draws > self.rate).to(x.dtype) / (1 - self.rate)
        return x * (factor[:, None, None] if self.whole_samples else factor)


class QuickGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Attention(nn.Module):
    """`stock` is PyTorch's fused kernel. On a CPU, two products and a softmax can be faster."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.stock = True

    def attend(self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (q, k, v))
        if self.stock:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
        else:
            q, k, v = (x.flatten(0, 1) for x in (q, k, v))
            scores = torch.bmm(q * q.shape[-1] ** -0.5, k.mT)
            if causal:
                scores = scores + scores.new_full(scores.shape[1:], -torch.inf).triu(1)
            mixed = torch.bmm(scores.softmax(-1), v).unflatten(0, (-1, self.heads))
        return mixed.transpose(1, 2).flatten(2)


class SelfAttention(Attention):
    def __init__(self, width: int, heads: int, causal: bool = False, drop_path: float = 0) -> None:
        super().__init__(heads)
        self.causal = causal
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)
        self.drop_path = Dropout(drop_path, whole_samples=True)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = F.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        return self.drop_path(self.out_proj(self.attend(q, k, v, self.causal)))


class CrossAttention(Attention):
    """x may have a batch of 1."""

    def __init__(self, width: int, heads: int, bias: bool = True, dropout: float = 0) -> None:
        super().__init__(heads)
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, width, bias) for _ in range(3))
        self.proj = nn.Linear(width, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        q = self.q_proj(x).expand(len(memory), -1, -1)
        return self.dropout(self.proj(self.attend(q, self.k_proj(memory), self.v_proj(memory))))


def mlp(width: int, activation: str = "quick_gelu", drop_path: float = 0) -> nn.Module:
    return named(
        c_fc=nn.Linear(width, 4 * width),
        activation=QuickGelu() if activation == "quick_gelu" else nn.GELU(),
        c_proj=nn.Linear(4 * width, width),
        drop_path=Dropout(drop_path, whole_samples=True),
    )


class Block(nn.Module):
    def __init__(self, width: int, heads: int, activation: str, causal: bool, rate: float) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = SelfAttention(width, heads, causal, rate)
        self.mlp = mlp(width, activation, rate)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


def transformer(
    width: int,
    heads: int,
    depth: int,
    activation: str = "quick_gelu",
    causal: bool = False,
    drop_path: float = 0,
) -> nn.Module:
    rates = [drop_path * i / max(depth - 1, 1) for i in range(depth)]
    blocks = [Block(width, heads, activation, causal, rate) for rate in rates]
    return named(resblocks=nn.Sequential(*blocks))
