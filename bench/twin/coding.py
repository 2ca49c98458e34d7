"""Between keypoints in a crop's pixels and heatmaps [B, K, N, N]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from twin.config import Recipe


def window_radius(recipe: Recipe) -> int:
    return int(3 * recipe.target_sigma)


def encode(points: Tensor, labelled: Tensor, side: int, recipe: Recipe) -> dict[str, Tensor]:
    """The labels of a batch, from points [B, K, 2]."""
    size, radius = recipe.image_size, window_radius(recipe)
    centres = points * ((side - 1) / (size - 1) if recipe.coding == "udp" else side / size)
    cells = (centres + 0.5).trunc()
    misses = ((cells - radius >= side) | (cells + radius + 1 < 0)).any(-1)
    return {
        "points": points,
        "centres": cells if recipe.coding == "plain" else centres,
        "weights": (labelled & ~misses).to(points.dtype),
    }


def targets(centres: Tensor, side: int, recipe: Recipe) -> Tensor:
    cells, centres = torch.arange(side, device=centres.device), centres[..., None]
    bells = torch.exp(-((cells - centres) ** 2) / (2 * recipe.target_sigma**2))
    if recipe.coding != "dark":
        bells = bells * ((cells - (centres + 0.5).trunc()).abs() <= window_radius(recipe))
    return bells[:, :, 1, :, None] * bells[:, :, 0, None, :]


def flip_back(maps: Tensor, flip_order: list[int], recipe: Recipe) -> Tensor:
    """From the maps of a mirrored crop to those of the crop."""
    maps = maps[:, flip_order].flip(3)
    return maps if recipe.coding == "udp" else torch.cat([maps[..., :1], maps[..., :-1]], 3)


def decode_udp(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Positions [B, K, 2] in cells, by one Newton step on the blurred logarithm; confidences."""
    batch, keypoints, side, _ = maps.shape
    confidence, peak = maps.flatten(2).max(2)
    x, y = peak.flatten() % side, peak.flatten() // side

    taps = torch.exp(-(torch.arange(-5, 6, device=maps.device) ** 2) / 8)
    kernel = torch.outer(taps, taps) / taps.sum() ** 2
    mirrored = F.pad(maps.reshape(-1, 1, side, side), (5, 5, 5, 5), "reflect")
    logs = F.conv2d(mirrored, kernel[None, None]).clamp(0.001, 50).log()
    logs = F.pad(logs, (1, 1, 1, 1), "replicate")[:, 0].double()

    def h(right: int, down: int) -> Tensor:
        return logs[torch.arange(len(logs)), y + 1 + down, x + 1 + right]

    slope = torch.stack([h(1, 0) - h(-1, 0), h(0, 1) - h(0, -1)], 1) / 2
    xx, yy = h(1, 0) - 2 * h(0, 0) + h(-1, 0), h(0, 1) - 2 * h(0, 0) + h(0, -1)
    xy = (h(1, 1) + h(-1, -1) - 2 * h(0, 0) - xx - yy) / 2
    hessian = torch.stack([xx + 1.19e-7, xy, xy, yy + 1.19e-7], 1).reshape(-1, 2, 2)
    positions = torch.stack([x, y], 1) - torch.linalg.solve(hessian, slope)
    positions = positions.reshape(batch, keypoints, 2).float()
    return torch.where(confidence[..., None] > 0, positions, -1), confidence
