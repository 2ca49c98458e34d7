"""COCO keypoints for the `tiny` recipe: crops, the short recipe's augmentation, and scores."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from twin import coding
from twin.config import Recipe


def read_picture(path: Path) -> Tensor:
    """u8 [1, 3, H, W]"""
    pixels = np.array(Image.open(path).convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()


def pictures_of(path: Path) -> Iterator[Image.Image]:
    """Of a folder, a picture or an .mp4 file."""
    if path.suffix != ".mp4":
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        yield from (Image.open(file).convert("RGB") for file in files)
        return
    import cv2

    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


def whole_crops(path: Path, recipe: Recipe, batch: int) -> Iterator[Tensor]:
    """u8 [batch or fewer, I, I, 3], each framed on a whole picture."""

    def crop(picture: Image.Image) -> np.ndarray:
        side, size = recipe.padding * max(picture.size), recipe.image_size
        left, top = (picture.width - side) / 2, (picture.height - side) / 2
        affine = (side / size, 0, left, 0, side / size, top)
        return np.array(picture.transform((size, size), Image.AFFINE, affine, Image.BILINEAR))

    crops = map(crop, pictures_of(path))
    while some := list(itertools.islice(crops, batch)):
        yield torch.from_numpy(np.stack(some))


class Split:
    """`annotations/NAME.json` and its pictures, which are decoded once and kept."""

    def __init__(self, folder: Path, name: str, recipe: Recipe) -> None:
        self.path, self.recipe = folder / "annotations" / f"{name}.json", recipe
        coco = json.loads(self.path.read_text())
        self.category = coco["categories"][0]
        names = self.category["keypoints"]
        self.prompts = [name.replace("_", " ") for name in names]
        other_side = {"left": "right", "right": "left"}
        self.flip_order = [
            self.prompts.index(" ".join(other_side.get(word, word) for word in prompt.split()))
            for prompt in self.prompts
        ]
        self.annotations = [
            entry
            for entry in coco["annotations"]
            if entry["area"] > 0 and not entry["iscrowd"] and any(entry["keypoints"][2::3])
        ]
        pictures = {
            entry["id"]: read_picture(folder / "images" / entry["file_name"])
            for entry in coco["images"]
        }
        self.pictures = [pictures[entry["image_id"]] for entry in self.annotations]
        keypoints = np.array([entry["keypoints"] for entry in self.annotations], float)
        self.points = np.stack([keypoints[:, 0::3], keypoints[:, 1::3]], -1)
        self.labelled = keypoints[:, 2::3] > 0
        self.boxes = np.array([entry["bbox"] for entry in self.annotations], float)
        low = self.boxes[:, :2].clip(0)
        self.last_pixels = np.array([(x.shape[3], x.shape[2]) for x in self.pictures]) - 1
        self.extents = np.minimum(self.last_pixels, low + (self.boxes[:, 2:] - 1).clip(0)) - low
        self.centres = low + self.extents / 2
        self.sides = recipe.padding * self.extents.max(1)
        across = torch.linspace(-1, 1, recipe.image_size)
        self.lattice = F.pad(torch.cartesian_prod(across, across).flip(1), (0, 1), value=1)

    def __len__(self) -> int:
        return len(self.annotations)

    def crops(self, chosen: np.ndarray, centres: np.ndarray, steps: np.ndarray) -> Tensor:
        """Crop pixel p is the picture at centre + steps (p - (I - 1) / 2). steps: [B, 2, 2]."""
        size = self.recipe.image_size
        # grid_sample's coordinates run from -1 to 1 between the centres of the outermost pixels.
        maps = np.concatenate([steps * (size - 1) / 2, centres[:, :, None]], 2)
        maps = maps * 2 / self.last_pixels[chosen, :, None] - [0, 0, 1]
        grids = self.lattice @ torch.from_numpy(maps).float().mT
        crops = torch.empty(len(chosen), size, size, 3, dtype=torch.uint8)
        for crop, i, grid in zip(crops, chosen, grids, strict=True):
            grid = grid.view(1, size, size, 2)
            sampled = F.grid_sample(self.pictures[i].float(), grid, align_corners=True)
            crop.copy_(sampled[0].round_().permute(1, 2, 0))
        return crops

    def plain_crops(self, chosen: np.ndarray) -> Tensor:
        steps = self.sides[chosen, None, None] * np.eye(2) / (self.recipe.image_size - 1)
        return self.crops(chosen, self.centres[chosen], steps)

    def scores(self, shares: np.ndarray, confidences: np.ndarray) -> dict[str, float]:
        """For positions [n, K, 2] from 0 to 1 across each plain crop. There is no NMS."""
        from coco_peer import coco_scores

        points = self.centres[:, None] + (shares - 0.5) * self.sides[:, None, None]
        results = [
            {
                "image_id": entry["image_id"],
                "category_id": entry["category_id"],
                "keypoints": np.column_stack([found, sure]).ravel().tolist(),
                "score": float(sure[sure > 0.2].sum() / max((sure > 0.2).sum(), 1)),
            }
            for entry, found, sure in zip(self.annotations, points, confidences, strict=True)
        ]
        scores = coco_scores(self.path, results)
        errors = np.linalg.norm(points - self.points, axis=2) / self.boxes[:, 2:].max(1)[:, None]
        hits, counts = ((errors < 0.05) & self.labelled).sum(0), self.labelled.sum(0)
        return scores | {"PCK": (hits[counts > 0] / counts[counts > 0]).mean()}


class Batches(torch.utils.data.Dataset):
    """Item n is the whole augmented batch for step n."""

    def __init__(self, split: Split, heatmap_side: int, epochs: int, seed: int) -> None:
        self.split, self.heatmap_side, self.seed = split, heatmap_side, seed
        rng, count = np.random.default_rng(seed), len(split)
        kept = count - count % split.recipe.batch  # each epoch drops its short last batch
        self.order = np.concatenate([rng.permutation(count)[:kept] for _ in range(epochs)])
        moved = rng.random((count, 1)) < 0.3
        self.centres = split.centres + moved * rng.uniform(-0.2, 0.2, (count, 2)) * split.extents

    def __len__(self) -> int:
        return len(self.order) // self.split.recipe.batch

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        split, rng = self.split, np.random.default_rng([self.seed, step])
        count, last = split.recipe.batch, split.recipe.image_size - 1
        chosen = self.order[step * count : (step + 1) * count]
        flipped = rng.random(count) < 0.5
        sides = split.sides[chosen] * (1 + 0.2 * rng.normal(size=count).clip(-1, 1))
        angles = np.radians(rng.normal(0, 20, count).clip(-40, 40)) * (rng.random(count) < 0.6)
        cos, sin, mirror = np.cos(angles), np.sin(angles), 1 - 2 * flipped
        steps = (np.array([[mirror * cos, mirror * sin], [-sin, cos]]) * sides / last).transpose(
            2, 0, 1
        )

        centres = self.centres[chosen]
        names = np.where(flipped[:, None], split.flip_order, np.arange(len(split.prompts)))
        points = split.points[chosen[:, None], names] - centres[:, None]
        points = torch.from_numpy(points @ np.linalg.inv(steps).transpose(0, 2, 1) + last / 2)
        labelled = torch.from_numpy(split.labelled[chosen[:, None], names])
        labels = coding.encode(points.float(), labelled, self.heatmap_side, split.recipe)
        return {"images": split.crops(chosen, centres, steps)} | labels
