"""Times `ppap prompt train` and the usual PyTorch recipe in turn, on generated pictures.

    cd bench && python -m prompts.speed coop:10 coop:100 pmpo:10 pmpo:100 [--seconds 10]
    cd bench && python -m prompts.speed pmpo:1000 --memory    # one step of ours alone

Both use real ViT-B/16 weights, bf16 if the CPU has it, each method's own batch size, and all cores.
A round is one fresh run of ours, its first step included, and about as long a run of PyTorch after
its warm-up.
Ours also decodes and crops the pictures, while PyTorch is handed a ready batch.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import open_clip
import torch
from PIL import Image
from transformers import CLIPTokenizer

from prompts.compare_clip import MODELS, PROGRAM
from prompts.convert import to_transformers
from prompts.reference import Classifier, Recipe

METHODS = {"coop": (Recipe(), 32), "pmpo": (Recipe("pmpo", 4, 10, 12, alpha=0.2), 4)}


def parse_case(case: str) -> tuple[str, list[str]]:
    """The method, and so many of ImageNet's class names."""
    method, count = case.split(":")
    return method, list(open_clip.IMAGENET_CLASSNAMES[:: 1000 // int(count)])[: int(count)]


def write_data(folder: Path, names: list[str], pictures: int) -> None:
    """CoOp's layout, with one test picture so that scoring takes no time."""
    pixels = torch.randint(256, (20, 30, 3), dtype=torch.uint8).numpy()
    (folder / "images").mkdir()
    count = max(pictures, len(names))
    for i in range(count + 1):
        Image.fromarray(pixels).resize((300, 200)).save(folder / f"images/{i}.jpg")
    entries = [[f"{i}.jpg", i % len(names), names[i % len(names)]] for i in range(count + 1)]
    split = {"train": entries[:-1], "val": [], "test": entries[-1:]}
    (folder / "split_zhou_Generated.json").write_text(json.dumps(split))


def ours(method: str, data: Path, seconds: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        command = f"prompt train --method {method} --time {seconds:.3f}s --device cpu --json"
        words = [str(PROGRAM), *command.split(), "--data", str(data), "--out", run]
        untuned = os.environ | {"GLIBC_TUNABLES": ""}  # those are for PyTorch
        return json.loads(
            subprocess.run(words, capture_output=True, check=True, env=untuned).stdout
        )


def theirs(model: Classifier, batch: int, steps: int) -> float:
    """Pictures a second."""
    pictures = torch.randint(256, (batch, 224, 224, 3), dtype=torch.uint8)
    labels = torch.randint(len(model.ends), (batch,))
    optimiser = model.optimiser(1e-5)
    start = time.perf_counter()
    for _ in range(steps):
        optimiser.zero_grad()
        model(pictures, labels)[1].backward()
        optimiser.step()
    return steps * batch / (time.perf_counter() - start)


def print_memory(case: str) -> None:
    method, names = parse_case(case)
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), names, METHODS[method][1])
        tensors = ours(method, Path(folder), 0.001)["peak_memory_mib"]
    resident = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(f"{case}: peak {tensors} MiB of tensors, {resident} MiB resident")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="METHOD:CLASSES")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--attention", choices=["sdpa", "eager"])
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    if arguments.memory:
        return print_memory(arguments.cases[0])

    hub_id = MODELS["ViT-B/16"]
    tokenizer = CLIPTokenizer.from_pretrained(hub_id)
    clip = to_transformers(open_clip.create_model(f"hf-hub:{hub_id}"))
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        clip = clip.bfloat16()
    for case in arguments.cases:
        method, names = parse_case(case)
        recipe, batch = METHODS[method]
        model = Classifier(clip, tokenizer, recipe, names)
        if not arguments.attention:
            # The first case's warm-up also finds which attention is faster here.
            rates = {}
            for attention in "sdpa", "eager":
                clip.set_attn_implementation(attention)
                theirs(model, 1, 1)
                rates[attention] = theirs(model, 8, 1)
            arguments.attention = max(rates, key=rates.__getitem__)
        clip.set_attn_implementation(arguments.attention)
        steps = math.ceil(arguments.seconds * theirs(model, batch, 1) / batch)
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), names, batch)
            rounds = [
                (ours(method, Path(folder), arguments.seconds), theirs(model, batch, steps))
                for _ in range(arguments.rounds)
            ]
        pairs = [(result["train_images_per_second"], peer) for result, peer in rounds]
        mine, peer = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(
            f"{case:9} ppap {mine:.2f} pictures/s, PyTorch ({arguments.attention}) {peer:.2f}, "
            f"ratio {ratio:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
