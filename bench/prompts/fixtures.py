"""Writes tests/fixtures/clip: tiny CLIP models in each container, and what PyTorch makes of them.

    cd bench && python -m prompts.fixtures

`expected.safetensors` has the inputs `pictures` and `labels`, the features `MODEL.image` and
`MODEL.text`, and for each classifier in its metadata `CASE.logits`, `CASE.loss`, and the prompts
`CASE.weight.*`, their gradients `CASE.grad.*` and their values after three steps `CASE.trained.*`.
"""

import copy
import json
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy
import open_clip
import torch
from open_clip.tokenizer import bytes_to_unicode
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.jit._script import script
from transformers import CLIPTokenizer

from prompts.convert import to_transformers
from prompts.reference import Classifier, Recipe, normalised

OUT = Path(__file__).parents[2] / "tests/fixtures/clip"
MERGES = ["p h", "ph o", "t o</w>", "pho to</w>", "o f</w>", "c a", "ca t</w>", ") .</w>"]
TEXTS = ["a photo of a cat.", "a photo", "Red fox"]
NAMES = ["cat", "red fox", "cattle"]
TEXT = {"context_length": 20, "vocab_size": 514 + len(MERGES), "width": 16, "heads": 2, "layers": 3}
VIT = {"image_size": 12, "patch_size": 4, "width": 24, "head_width": 8, "layers": 3}
RESNET = {"image_size": 64, "width": 2, "head_width": 16, "layers": [2, 1, 1, 1]}
# Each with the --set keys that ask ppap for the same.
CASES = {
    "zero-shot": (Recipe("zero-shot"), ""),
    "coop": (Recipe(), ""),
    "coop-middle": (Recipe(length=5, position="middle"), "length: 5\nposition: middle"),
    "coop-front": (Recipe(position="front"), "position: front"),
    "cocoop": (Recipe("cocoop"), ""),
    "kgcoop": (Recipe("kgcoop", knowledge_weight=8), ""),
    "maple": (Recipe("maple", length=2, depth=3), "depth: 3"),
    "maple-shallow": (Recipe("maple", length=2, depth=2), "depth: 2"),
    "pmpo": (Recipe("pmpo", 2, 3, 3, alpha=1 / 3), "prompts: 2\nlength: 3\ndepth: 3"),
    "pmpo-shallow": (
        Recipe("pmpo", 2, 3, 2),
        "prompts: 2\nlength: 3\ndepth: 2\nmanual_prompt: false",
    ),
}


def make_tokenizer() -> CLIPTokenizer:
    symbols = list(bytes_to_unicode().values())
    tokens = symbols + [f"{symbol}</w>" for symbol in symbols]
    tokens += [merge.replace(" ", "") for merge in MERGES] + ["<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=[tuple(merge.split()) for merge in MERGES],
    )


def make_model(config: dict[str, Any]) -> Any:
    """No weight keeps a constant starting value, and each is exact in both f16 and bf16."""
    torch.manual_seed(1)
    model = open_clip.CLIP(**config).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor)
            tensor.copy_((tensor + 0.1 * noise).half().bfloat16())
    return model


def folder(name: str, config: dict[str, Any] | None = None) -> Path:
    path = OUT / name
    path.mkdir(parents=True)
    (path / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))
    if config:
        (path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}) + "\n")
    return path


def as_script(state: dict[str, Tensor]) -> torch.jit.ScriptModule:
    """OpenAI's tree of modules, without their code."""
    root = nn.Module()
    root.register_buffer("input_resolution", torch.tensor(12))
    for name, tensor in state.items():
        *parents, leaf = name.split(".")
        module = root
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, nn.Module())
            module = getattr(module, parent)
        module.register_parameter(leaf, nn.Parameter(tensor))
    return script(root)


def write_models(tokenizer: CLIPTokenizer, expected: dict[str, Tensor]) -> Any:
    ids = torch.tensor(tokenizer(TEXTS, padding="max_length", max_length=20).input_ids)
    configs: dict[str, dict[str, Any]] = {
        name: {"embed_dim": 32, "vision_cfg": image, "text_cfg": TEXT, "quick_gelu": name != "gelu"}
        for name, image in {"vit": VIT, "gelu": VIT, "resnet": RESNET}.items()
    }
    models = {name: make_model(config) for name, config in configs.items()}
    for name, model in models.items():
        pictures = expected["large_pictures" if name == "resnet" else "pictures"]
        expected[f"{name}.image"] = model.encode_image(normalised(pictures))
        expected[f"{name}.text"] = model.encode_text(ids)
    half = {name: copy.deepcopy(model).half().state_dict() for name, model in models.items()}

    save_file(half["gelu"], folder("open_clip", configs["gelu"]) / "open_clip_model.safetensors")
    as_script(half["vit"]).save(str(folder("script", configs["vit"]) / "model.pt"))
    # As training programs leave it: wrapped, with notes, and with a weight that is a strided view.
    state = OrderedDict((f"module.{name}", tensor) for name, tensor in half["resnet"].items())
    turned = state["module.text_projection"].T
    state["module.text_projection"] = torch.cat([turned, turned])[32:].T
    notes = {"epoch": 3, "best": numpy.float64(0.5), "seed": 2**70, "shape": torch.Size([2])}
    torch.save(
        {"meta": notes, "state_dict": state, "optimizer": {"state": {0: {"mean": turned}}}},
        folder("resnet", configs["resnet"]) / "checkpoint.pth",
        pickle_protocol=4,
    )

    clip = to_transformers(models["vit"])
    copy.deepcopy(clip).bfloat16().save_pretrained(folder("sharded"), max_shard_size="50KB")
    clip.config.save_pretrained(folder("pickled"))
    torch.save(copy.deepcopy(clip).half().state_dict(), OUT / "pickled/pytorch_model.bin")
    return clip


def write_transparent_picture(expected: dict[str, Tensor]) -> None:
    pixels = torch.randint(256, (17, 23, 4), dtype=torch.uint8)
    pixels[:8, :12, 3] = 0
    picture = Image.fromarray(pixels.numpy())
    picture.save(OUT / "transparent.png")
    view = open_clip.image_transform(12, False, mean=(0, 0, 0), std=(1, 1, 1))(picture)
    expected["transparent"] = (255 * view).round().byte().permute(1, 2, 0)


def run_case(model: Classifier, expected: dict[str, Tensor]) -> dict[str, Tensor]:
    batch = expected["pictures"], expected["labels"].long()
    logits, loss = model(*batch)
    results = {"logits": logits, "loss": loss, "image": model.image(batch[0])}
    if model.recipe.method == "zero-shot":
        return results
    optimiser = model.optimiser(0.01)
    for step in range(3):
        optimiser.zero_grad()
        model(*batch)[1].backward()
        for name, tensor in model.learned.named_parameters() if step == 0 else []:
            results[f"weight.prompt.{name}"] = tensor.clone()
            results[f"grad.prompt.{name}"] = tensor.grad.clone()
        optimiser.step()
    return results | {f"trained.prompt.{k}": v for k, v in model.learned.named_parameters()}


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    tokenizer = make_tokenizer()
    expected = {
        "pictures": torch.randint(256, (3, 12, 12, 3), dtype=torch.uint8),
        "large_pictures": torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8),
        "labels": torch.tensor([2, 0, 1], dtype=torch.int32),
    }
    with torch.no_grad():
        clip = write_models(tokenizer, expected).double()
    write_transparent_picture(expected)
    for case, (recipe, _) in CASES.items():
        model = Classifier(clip, tokenizer, recipe, NAMES)
        if recipe.method == "cocoop":
            nn.init.constant_(model.learned.meta_net[0].bias, 0.2)  # so that the ReLU passes some
        model.learned.double()
        expected |= {f"{case}.{k}": v.float() for k, v in run_case(model, expected).items()}
    save_file(
        {name: tensor.detach().contiguous() for name, tensor in expected.items()},
        OUT / "expected.safetensors",
        {case: f"method: {recipe.method}\n{keys}" for case, (recipe, keys) in CASES.items()},
    )


if __name__ == "__main__":
    main()
