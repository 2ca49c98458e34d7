"""PPAP, CLAMP and the plain baseline, with their losses and optimiser."""

import json
import math
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from twin import coding
from twin.clip import END, START, Clip, normal
from twin.config import Recipe, Towers, from_yaml
from twin.layers import named, start_normal, transformer, unit, wide
from twin.prompts import (
    AttentionFusion,
    ContextDecoder,
    Distribution,
    EnsembleFusion,
    HeuristicFusion,
)

Tensors = dict[str, Tensor]


def head(inputs: int, width: int, stages: int, keypoints: int) -> nn.Module:
    layers = []
    for _ in range(stages):
        upsample = nn.ConvTranspose2d(inputs, width, 4, 2, 1, bias=False)
        layers += [upsample, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        inputs = width
    final = nn.Conv2d(inputs, keypoints, 1)
    return start_normal(named(deconv_layers=nn.Sequential(*layers), final_layer=final), 0.001)


class Pose(nn.Module):
    """Calling it gives heatmaps [B, K, N, N] for u8 images [B, I, I, 3].

    `prompts` are the keypoints' names as words. Without the text tower it can only predict.
    """

    def __init__(
        self, recipe: Recipe, towers: Towers, prompts: list[str], with_text: bool = True
    ) -> None:
        super().__init__()
        self.recipe, self.towers = recipe, towers
        keypoints, stages = len(prompts), recipe.stages(towers)
        self.grid = recipe.image_size // towers.stride
        self.side = self.grid << stages
        self.channels_last = False
        self.register_buffer("mean", 255 * torch.tensor(recipe.pixel_mean), False)
        self.register_buffer("deviation", 255 * torch.tensor(recipe.pixel_deviation), False)

        prompted = recipe.method != "plain"
        self.clip = Clip(towers, recipe, with_text and prompted)
        inputs = towers.channels + keypoints * prompted
        self.keypoint_head = head(inputs, recipe.head_width, stages, keypoints)
        if prompted:
            self.upconv_head = head(
                keypoints, recipe.upsampler_width or keypoints, stages, keypoints
            )
            self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
            (self.add_ppap if recipe.method == "ppap" else self.add_clamp)(keypoints)
            self.register_buffer("token_ids", self.tokenize(prompts), False)
            shape = (*self.name_positions.shape, towers.embedding)
            self.register_buffer("prompt_encodings", torch.zeros(shape))

    def add_ppap(self, keypoints: int) -> None:
        recipe = self.recipe
        self.contexts = normal(
            0.02, recipe.templates, recipe.context_length, self.towers.text_width
        )
        places = torch.randint(recipe.context_length + 1, (keypoints, recipe.templates))
        self.register_buffer("name_positions", places.int())
        self.distribution = Distribution(self.towers.embedding, recipe)
        if recipe.fusion == "ensemble":
            self.fusion: nn.Module = EnsembleFusion(recipe.samples, keypoints)
        elif recipe.fusion == "attention":
            self.fusion = AttentionFusion(keypoints, self.grid**2)
        else:
            self.fusion = HeuristicFusion()

    def add_clamp(self, keypoints: int) -> None:
        length, width = self.recipe.context_length, self.towers.embedding
        self.contexts = normal(1, 1, length, self.towers.text_width)
        nn.init.trunc_normal_(self.contexts)
        self.register_buffer("name_positions", torch.full((keypoints, 1), length).int())
        self.prompt_encoder = named(
            transformer=transformer(width, self.recipe.prompt_heads, 1),
            ln_final=nn.LayerNorm(width),
        )
        self.context_decoder = ContextDecoder(width, self.recipe)
        self.gamma = nn.Parameter(torch.full((width,), 1e-3))

    def tokenize(self, prompts: list[str]) -> Tensor:
        """Each keypoint in each template, then for PPAP each template alone."""
        templates, length, _ = self.contexts.shape
        entries = [
            (name, t, int(self.name_positions[k, t]))
            for k, name in enumerate(prompts)
            for t in range(templates)
        ]
        if self.recipe.method == "ppap":
            entries += [("", t, 0) for t in range(templates)]
        rows = []
        for name, template, before in entries:
            learned = [END + 1 + template * length + i for i in range(length)]
            ids = [START, *learned[:before], *name.encode(), *learned[before:], END]
            rows.append(torch.tensor(ids))
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def encode_prompts(self) -> tuple[Tensor, Tensor]:
        """P [K, Np, E], and the templates' own encodings."""
        encoded = wide(self.clip.encode_text(self.token_ids, self.contexts.flatten(0, 1)))
        count = self.name_positions.numel()
        return encoded[:count].unflatten(0, self.name_positions.shape), encoded[count:]

    def ready_to_predict(self) -> None:
        """Runs the text tower once, and leaves training mode."""
        self.eval()
        if self.recipe.method != "plain":
            self.prompt_encodings.copy_(self.encode_prompts()[0].detach())

    def see(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        return self.clip.visual(pixels if self.channels_last else pixels.contiguous())

    def score(self, encodings: Tensor, memory: Tensor, *labels: Tensor) -> Tensors:
        """Score maps S, the prompt vectors T, and for PPAP its distribution."""
        dense = unit(memory[:, 1:])

        def cosines(directions: Tensor) -> Tensor:
            return (directions @ dense.mT).unflatten(2, (self.grid, self.grid))

        if self.recipe.method == "clamp":
            prompts = self.prompt_encoder(encodings.transpose(0, 1))
            vectors = prompts + self.gamma * self.context_decoder(prompts, memory)
            return {"maps": cosines(unit(vectors)), "vectors": vectors, "dense": dense}

        mu, log_variance = self.distribution(encodings, memory)
        rounds = self.recipe.samples // self.recipe.templates  # sample s has template s mod Np
        means, sigmas = (x.repeat(1, rounds, 1, 1) for x in (mu, (log_variance / 2).exp()))
        if self.training:
            z = means + sigmas * self.distribution.noise.draw(sigmas.shape, sigmas.device)
            directions = unit(z)
        else:
            z = directions = means * (means**2 + sigmas**2).sum(-1, keepdim=True).rsqrt()
        maps = cosines(directions.flatten(1, 2)).unflatten(1, z.shape[1:3])
        return {
            "maps": self.fusion(maps, *labels),
            "vectors": z.mean(1),
            "dense": dense,
            "mu": mu,
            "log_variance": log_variance,
        }

    def laid_out(self, maps: Tensor) -> Tensor:
        return maps.contiguous(memory_format=torch.channels_last) if self.channels_last else maps

    def heatmaps(self, features: Tensor, scores: Tensor) -> Tensor:
        return self.keypoint_head(
            self.laid_out(torch.cat([features, scores.to(features.dtype)], 1))
        )

    def forward(self, images: Tensor) -> Tensor:
        features, states = self.see(images)
        if self.recipe.method == "plain":
            return self.keypoint_head(features)
        scores = self.score(self.prompt_encodings, self.clip.visual.embed(states))
        return self.heatmaps(features, scores["maps"])

    def flip_tested(self, images: Tensor, flip_order: list[int]) -> Tensor:
        mirrored = coding.flip_back(wide(self(images.flip(2))), flip_order, self.recipe)
        return (wide(self(images)) + mirrored) / 2

    def feature_loss(self, dense: Tensor, vectors: Tensor, batch: Tensors) -> Tensor:
        points, size = batch["points"], self.recipe.image_size
        weights = batch["weights"] * ((points >= 0) & (points < size)).all(-1)
        x, y = (points * self.grid / size).floor().clamp(0, self.grid - 1).long().unbind(-1)
        at_points = dense.take_along_dim((y * self.grid + x)[..., None], 1) * weights[..., None]
        logits = self.logit_scale.exp() * wide(at_points @ unit(vectors).mT)
        both_ways = logits.log_softmax(2) + logits.log_softmax(1)
        return -(both_ways.diagonal(dim1=1, dim2=2) * weights).mean() / 2

    def losses(self, batch: Tensors) -> Tensors:
        recipe, weights = self.recipe, batch["weights"]
        targets = self.laid_out(coding.targets(batch["centres"], self.side, recipe))

        def mse(maps: Tensor) -> Tensor:
            return (
                F.mse_loss(wide(maps), targets, reduction="none").mean((2, 3)).mul(weights).mean()
            )

        features, states = self.see(batch["images"])
        if recipe.method == "plain":
            pred = mse(self.keypoint_head(features))
            return {"loss": pred, "pred": pred}

        encodings, templates = self.encode_prompts()
        scores = self.score(encodings, self.clip.visual.embed(states), targets, weights)
        terms = {
            "pred": mse(self.heatmaps(features, scores["maps"])),
            "spatial": mse(self.upconv_head(self.laid_out(scores["maps"]))),
            "feature": self.feature_loss(scores["dense"], scores["vectors"], batch),
        }
        if recipe.method == "ppap":
            u, mu, log_variance = unit(templates), scores["mu"], scores["log_variance"]
            cosines = (u[:, None] * u).sum(-1)
            terms["div"] = (cosines - torch.eye(len(u), device=u.device)).square().sum()
            terms["kl"] = (mu**2 + log_variance.exp() - 1 - log_variance).sum(-1).mean() / 2
        factors = {"pred": 1, "spatial": recipe.spatial_weight, "feature": recipe.gamma}
        total = sum(factors.get(name, recipe.beta) * term for name, term in terms.items())
        return terms | {"loss": total}

    def optimiser(self, fused: bool = False) -> torch.optim.Optimizer:
        """Of the weights, only the LNs in the layers of CLAMP's decoder skip decay."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, weight in self.named_parameters():
            if weight.requires_grad:
                factor = self.recipe.backbone_rate if name.startswith("clip.") else 1
                exempt = name.startswith("context_decoder.decoder.") and ".norm" in name
                decay = 0 if exempt else self.recipe.weight_decay
                groups.setdefault((factor * self.recipe.learning_rate, decay), []).append(weight)
        return torch.optim.AdamW(
            [
                {"params": p, "lr": rate, "weight_decay": decay}
                for (rate, decay), p in groups.items()
            ],
            fused=fused or None,
        )


def flip_order(keypoints: int, pairs: list[list[int]]) -> list[int]:
    order = list(range(keypoints))
    for left, right in pairs:
        order[left], order[right] = right, left
    return order


def load_model(path: Path) -> tuple[Pose, list[int]]:
    """A model file of ours, ready to predict, and each keypoint's mirror image."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    skeleton = json.loads(metadata["skeleton"])
    recipe = Recipe(**from_yaml(Recipe, metadata["model"]))
    towers = Towers(**from_yaml(Towers, metadata["towers"]))
    with mock.patch.object(Tensor, "uniform_", lambda x, *_, **__: x):  # draws take a second
        model = Pose(recipe, towers, skeleton["prompts"], with_text=False)
    model.load_state_dict(weights, assign=True)
    return model.eval(), flip_order(len(skeleton["prompts"]), skeleton["flip_pairs"])
