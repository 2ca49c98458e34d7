"""Writes what the twin computes on fixed inputs, for the C++ tests to compare with.

    python bench/oracle.py                                  # tests/fixtures/twin
    python bench/oracle.py --recipe paper-vitb --out DIR    # one full-size case

A case is one safetensors file. Its metadata has `recipe` and `towers` (YAML), `prompts` and
`flip_pairs` (JSON), and `clip`: the relative path of the file with the weights `clip.*`. Its
tensors, under the names of docs/files.md:

    weight.*             the other weights and buffers
    batch.*, noise.*     the inputs of a training step
    loss.*, grad.*       its results; a weight that no loss reads has no gradient
    heatmaps             [B, N, N, K], predicted before any step
    flip_tested          the same with the flip test
    losses               before each AdamW step on that batch and noise, at a constant rate
    trained_heatmaps     predicted after those steps

There is no warm-up here, and at `tiny`'s full rate the steps amplify rounding: PyTorch's own f32
and f64 losses part by 0.5%. Compare its losses at --rate 1e-4.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from twin import coding
from twin.config import RECIPES, Recipe, Towers, to_yaml
from twin.layers import Noise
from twin.pose import Pose, Tensors, flip_order

PROMPTS, FLIP_PAIRS = ["left eye", "right eye", "nose", "tail root"], [[0, 1]]

SMALL = Recipe(
    head_width=8,
    context_length=3,
    prompt_heads=2,
    decoder_width=8,
    spatial_weight=0.7,
    gamma=0.02,
    beta=0.003,
    learning_rate=1e-3,
    backbone_rate=0.5,
)
TEXT = Towers(text_width=16, text_heads=2, text_depth=2, text_context=16, embedding=16)
BACKBONES = {
    "vit": (
        replace(SMALL, image_size=32, head_stages=2, target_sigma=1, weight_decay=0.05),
        replace(TEXT, image_size=32, image_width=16, image_heads=2, image_patch=8, image_depth=2),
    ),
    "resnet": (
        replace(SMALL, image_size=40, coding="udp", target_sigma=1.5, upsampler_width=6, samples=4),
        replace(
            TEXT,
            image_kind="resnet",
            image_size=40,
            image_width=4,
            image_heads=2,
            image_stages=(2, 1),
        ),
    ),
}


def methods(recipe: Recipe) -> dict[str, Recipe]:
    return {
        "ensemble": recipe,
        "heuristic": replace(recipe, fusion="heuristic", mean_residual=False),
        "attention": replace(recipe, fusion="attention", initial_log_variance=-1),
        "clamp": replace(recipe, method="clamp", templates=1),
        "plain": replace(recipe, method="plain", coding="dark"),
    }


def weights_of(model: Pose) -> Tensors:
    skipped = "num_batches_tracked", "prompt_encodings"
    return {name: x for name, x in model.state_dict().items() if not name.endswith(skipped)}


def draw_weights(model: Pose) -> None:
    """No bias is 0 and no scale is 1, and every branch matters. Values depend on the name only."""
    for name, x in weights_of(model).items():
        if x.is_floating_point():
            seed = int.from_bytes(name.encode()) % (2**31 - 1)
            draws = torch.randn(x.shape, generator=torch.Generator().manual_seed(seed))
            if x.dim() > 1:
                x.copy_(draws * (x.shape[0] * 4 if "deconv" in name else x[0].numel()) ** -0.5)
            else:
                x.copy_((0.2 * draws).exp() if name.endswith(("weight", "var")) else 0.3 * draws)


def draw_batch(model: Pose, count: int) -> Tensors:
    size = model.recipe.image_size
    points = torch.rand(count, len(PROMPTS), 2) * size
    labelled = torch.ones(points.shape[:2], dtype=torch.bool)
    labelled[0, 1] = False
    points[0, 2, 0] = -1.3  # outside the crop, but its target still shows
    points[1, 0, 1] = size + 0.4
    points[1, 3, 0] = 3 * size  # its target misses the map
    images = torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
    return {"images": images} | coding.encode(points, labelled, model.side, model.recipe)


def save(tensors: Tensors, path: Path, metadata: dict[str, str] | None = None) -> None:
    stored = {name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}
    save_file({name: x.contiguous() for name, x in stored.items()}, path, metadata)


def run_case(model: Pose, batch: Tensors, steps: int) -> Tensors:
    def predict(flip: bool = False) -> Tensor:
        with torch.no_grad():
            model.ready_to_predict()
            images, order = batch["images"], flip_order(len(PROMPTS), FLIP_PAIRS)
            return (model.flip_tested(images, order) if flip else model(images)).permute(0, 2, 3, 1)

    results = {"heatmaps": predict(), "flip_tested": predict(flip=True)}
    noises = {name: module for name, module in model.named_modules() if isinstance(module, Noise)}
    for noise in noises.values():
        noise.repeat = True
    model.train()
    optimiser, history = model.optimiser(), []
    for step in range(steps):
        optimiser.zero_grad()
        losses = model.losses(batch)
        losses["loss"].backward()
        history.append(losses["loss"].item())
        if step == 0:
            results |= {f"loss.{name}": x.detach().clone() for name, x in losses.items()}
            gradients = {name: x.grad for name, x in model.named_parameters()}
            results |= {f"grad.{name}": x.float() for name, x in gradients.items() if x is not None}
        optimiser.step()
    results |= {f"noise.{name}": x.kept for name, x in noises.items() if x.kept is not None}
    return results | {"losses": torch.tensor(history), "trained_heatmaps": predict()}


def write_cases(
    prefix: str, recipes: dict[str, Recipe], towers: Towers, options: argparse.Namespace
) -> None:
    """The cases share the first one's towers."""
    clip_file = f"clip/{prefix}.safetensors"
    for number, (name, recipe) in enumerate(recipes.items()):
        torch.manual_seed(number)
        model = Pose(recipe, towers, PROMPTS)
        draw_weights(model)
        weights = weights_of(model)
        if number == 0:
            shared = {key: x for key, x in weights.items() if key.startswith("clip.")}
            save(shared, options.out / clip_file)
        batch = draw_batch(model, options.batch)
        tensors = {f"weight.{key}": x.clone() for key, x in weights.items() if key not in shared}
        tensors |= {f"batch.{key}": x.clone() for key, x in batch.items()}
        if options.precision == "f64":
            batch = {key: x.double() if x.is_floating_point() else x for key, x in batch.items()}
            model.double()
        metadata = {
            "recipe": to_yaml(recipe),
            "towers": to_yaml(towers),
            "prompts": json.dumps(PROMPTS),
            "flip_pairs": json.dumps(FLIP_PAIRS),
            "clip": clip_file,
        }
        tensors |= run_case(model, batch, options.steps)
        save(tensors, options.out / f"{prefix}-{name}.safetensors", metadata)
        print(f"{prefix}-{name}: loss {tensors['losses'][0]:.6f} to {tensors['losses'][-1]:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--recipe", choices=RECIPES, help="instead of the small cases; needs --out")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--batch", type=int, default=3, choices=range(2, 9))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, help="instead of the full-size recipe's own")
    parser.add_argument("--precision", choices=["f32", "f64"], default="f64")
    options = parser.parse_args()
    if options.recipe and not options.out:
        parser.error("a full-size case is too large to commit: give --out")
    options.out = options.out or Path(__file__).parent.parent / "tests/fixtures/twin"
    (options.out / "clip").mkdir(parents=True, exist_ok=True)
    if options.recipe:
        recipe, towers = RECIPES[options.recipe]
        recipe = replace(recipe, learning_rate=options.rate or recipe.learning_rate)
        write_cases(options.recipe, {"full": recipe}, towers, options)
    else:
        for backbone, (recipe, towers) in BACKBONES.items():
            write_cases(backbone, methods(recipe), towers, options)


if __name__ == "__main__":
    main()
