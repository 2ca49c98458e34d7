"""The prompt classifiers on transformers' CLIP, written the usual way.

Every prompt is padded to the whole context and runs through the text tower on its own, and both
towers run in full at every step.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from transformers import CLIPModel, CLIPTokenizer

MEAN, DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


@dataclass
class Recipe:
    method: str = "coop"
    prompts: int = 1
    length: int = 4
    depth: int = 0
    position: str = "end"
    alpha: float = 0.0
    knowledge_weight: float = 0.0


def normalised(pictures: Tensor) -> Tensor:
    """From bytes [B, H, W, 3] to [B, 3, H, W]."""
    return ((pictures / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)


class Prompts(nn.Module):
    """What is learned, under the names that ppap's model file uses."""

    def __init__(self, recipe: Recipe, clip: CLIPModel):
        super().__init__()
        width, image_width = clip.text_embed_dim, clip.vision_embed_dim
        self.context = nn.Parameter(0.02 * torch.randn(recipe.prompts, recipe.length, width))
        self.projections = nn.ModuleList(nn.Linear(width, image_width) for _ in range(recipe.depth))
        self.deep = nn.ParameterDict()
        if recipe.method == "maple":
            for j in range(1, recipe.depth):
                self.deep[str(j)] = 0.02 * torch.randn(recipe.length, width)
                self.projections[j] = copy.deepcopy(self.projections[1])
        if recipe.method == "cocoop":
            hidden = clip.projection_dim // 16
            self.meta_net = nn.ModuleList(
                [nn.Linear(clip.projection_dim, hidden), nn.Linear(hidden, width)]
            )


class Classifier:
    def __init__(self, clip: CLIPModel, tokenizer: CLIPTokenizer, recipe: Recipe, names: list[str]):
        self.clip, self.recipe = clip.requires_grad_(False).eval(), recipe
        self.learned = Prompts(recipe, clip)
        context = clip.config.text_config.max_position_embeddings

        def ids(texts: list[str]) -> Tensor:
            return torch.tensor(
                tokenizer(texts, padding="max_length", max_length=context).input_ids
            )

        lead = "of a " if recipe.method == "maple" else ""
        placeholders = ids([f"{'X ' * recipe.length}{lead}{name}." for name in names])
        self.words = clip.text_model.embeddings.token_embedding(placeholders)
        self.ends = placeholders.argmax(-1)
        self.name_lengths = [len(tokenizer.tokenize(name)) for name in names]
        self.mask = torch.full((1, 1, context, context), -torch.inf, dtype=clip.dtype).triu(1)
        manual = ids([f"a photo of a {name}." for name in names])
        self.manual = self.unit(clip.text_projection(clip.text_model(manual).pooler_output))

    @staticmethod
    def unit(features: Tensor) -> Tensor:
        return normalize(features.to(torch.promote_types(features.dtype, torch.float32)), dim=-1)

    def text(self, context: Tensor) -> Tensor:
        """Unit features [C, E] of the classes, with the learned tokens `context` [M, W]."""
        tower, length = self.clip.text_model, self.recipe.length
        before = {"end": length, "middle": length // 2, "front": 0}[self.recipe.position]
        context = context.to(self.clip.dtype)
        rows = []
        for words, size in zip(self.words, self.name_lengths, strict=True):
            name, rest = words[1 + length :].tensor_split([size])
            rows.append(torch.cat([words[:1], context[:before], name, context[before:], rest]))
        x = torch.stack(rows) + tower.embeddings.position_embedding.weight
        for j, layer in enumerate(tower.encoder.layers):
            if str(j) in self.learned.deep:
                deep = self.learned.deep[str(j)].to(x.dtype).expand(len(x), -1, -1)
                x = torch.cat([x[:, :1], deep, x[:, 1 + length :]], 1)
            x = layer(x, self.mask)
        x = tower.final_layer_norm(x)[torch.arange(len(x)), self.ends]
        return self.unit(self.clip.text_projection(x))

    def image(self, pictures: Tensor) -> Tensor:
        """Unit features [B, E]. MaPLe's tokens follow the patches, and PMPO's precede them."""
        tower, recipe, learned = self.clip.vision_model, self.recipe, self.learned
        x = tower.embeddings(normalised(pictures).to(self.clip.dtype))
        at = x.shape[1] if recipe.method == "maple" else 1
        for j, layer in enumerate(tower.encoder.layers):
            if j < recipe.depth:
                source = learned.deep.get(
                    str(j), learned.context[j * recipe.prompts // recipe.depth]
                )
                tokens = learned.projections[j](source).to(x.dtype).expand(len(x), -1, -1)
                x = torch.cat([x[:, :at], tokens, x[:, at + (recipe.length if j else 0) :]], 1)
            x = layer(tower.pre_layrnorm(x) if j == 0 else x, None)
        return self.unit(self.clip.visual_projection(tower.post_layernorm(x[:, 0])))

    def __call__(self, pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the loss."""
        recipe, learned = self.recipe, self.learned
        x = self.image(pictures)
        penalty = 0.0
        if recipe.method == "zero-shot":
            cosines = x @ self.manual.T
        elif recipe.method == "cocoop":
            shifts = learned.meta_net[1](learned.meta_net[0](x).relu())
            pairs = zip(x, shifts, strict=True)
            cosines = torch.stack(
                [self.text(learned.context[0] + shift) @ row for row, shift in pairs]
            )
        else:
            w = torch.stack([self.text(context) for context in learned.context]).mean(0)
            w = self.unit((1 - recipe.alpha) * w + recipe.alpha * self.manual)
            penalty = recipe.knowledge_weight * (1 - (w * self.manual).sum(-1).mean())
            cosines = x @ w.T
        logits = self.clip.logit_scale.to(x.dtype).exp() * cosines
        return logits, cross_entropy(logits, labels) + penalty

    def optimiser(self, rate: float) -> torch.optim.SGD:
        return torch.optim.SGD(self.learned.parameters(), rate, momentum=0.9, weight_decay=5e-4)
