"""The twin as a speed peer. Each command prints one JSON object.

    python bench/peer.py step --recipe paper-vitb --mode train --batch 8 --setting eager
    python bench/peer.py train --data DIR       # the `tiny` recipe, start to scores
    python bench/peer.py eval MODEL --data DIR  # a model file of ours, if its coding is udp
    python bench/peer.py predict MODEL INPUT    # a picture, a folder or a video, each taken whole
    python bench/peer.py export FILE.onnx --recipe paper-vitb --batch 8    # for onnx_peer.py

Settings:
    installed   eager f32, with nothing changed
    eager       channels-last and fused AdamW; where bf16 is the faster type, autocast and
                frozen weights in bf16; on a CPU, attention as two products, and freed memory kept
                on huge pages
    compiled    the same under torch.compile, with CUDA graphs on a GPU

All of them cut prompts after the end token, and run the text tower only while training.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

# glibc reads this at start-up, so the process starts again before it imports PyTorch.
TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736"
if "GLIBC_TUNABLES" not in os.environ and not any(word.endswith("installed") for word in sys.argv):
    os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": TUNABLES})

import numpy as np
import torch
from torch import Tensor, nn

from processes import peak_mebibytes, serve
from twin import coding
from twin.config import RECIPES, Recipe, from_yaml
from twin.heatmap_model import HEATMAP_RECIPE, HeatmapModel
from twin.layers import Attention
from twin.pose import Pose, Tensors, load_model


class Runner:
    """A model on its device, in one of the settings."""

    def __init__(self, model: Pose, options: argparse.Namespace) -> None:
        self.model, self.setting = model, options.setting
        self.device = torch.device(options.device)
        self.on_gpu, self.tuned = self.device.type == "cuda", options.setting != "installed"
        # Intel's AVX-512 bf16 has half the peak of its f32; only AMX is faster there.
        cpu = set(Path("/proc/cpuinfo").read_text().split())
        fast_bf16 = self.on_gpu or "amx_bf16" in cpu or {"avx512_bf16", "AuthenticAMD"} <= cpu
        self.bf16 = options.precision == "bf16" if options.precision else self.tuned and fast_bf16
        model.to(self.device)
        if self.tuned:
            model.to(memory_format=torch.channels_last).channels_last = True
            torch.backends.cudnn.benchmark = True
        if self.bf16:
            self.narrow_frozen_weights()
        stock = options.attention == "stock" if options.attention else self.on_gpu or not self.tuned
        for module in model.modules():
            if isinstance(module, Attention):
                module.stock = stock

    def narrow_frozen_weights(self) -> None:
        """Autocast would convert them again in every step."""
        for module in self.model.modules():
            if not isinstance(module, nn.LayerNorm | nn.BatchNorm2d | nn.Embedding):
                for weight in module.parameters(recurse=False):
                    if not weight.requires_grad:
                        weight.data = weight.data.bfloat16()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.setting != "compiled":
            return function
        from torch._inductor import config

        config.freezing = not self.model.training  # packs the weights, and folds batch norms
        return torch.compile(
            function, dynamic=False, mode="reduce-overhead" if self.on_gpu else None
        )

    def trainer(self) -> tuple[Callable[[Tensors], Tensor], torch.optim.Optimizer]:
        optimiser = self.model.optimiser(fused=self.tuned)
        loss_of = self.compiled(lambda batch: self.model.losses(batch)["loss"])

        def step(batch: Tensors) -> Tensor:
            optimiser.zero_grad()
            with self.autocast():
                loss = loss_of({k: x.to(self.device, non_blocking=True) for k, x in batch.items()})
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step, optimiser

    def predictor(self) -> Callable[[Tensors], Tensor]:
        self.model.requires_grad_(False).eval()
        if self.bf16:
            self.narrow_frozen_weights()
        forward = self.compiled(self.model)

        def step(batch: Tensors) -> Tensor:
            with torch.no_grad(), self.autocast():
                return forward(batch["images"].to(self.device, non_blocking=True))

        return step

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def describe(self) -> dict[str, Any]:
        peak = (
            torch.cuda.max_memory_allocated(self.device) / 2**20
            if self.on_gpu
            else peak_mebibytes()
        )
        return {
            "peak_memory_mib": peak,
            "device": str(self.device),
            "precision": "bf16" if self.bf16 else "f32",
            "torch": torch.__version__,
        }

    def evaluate(self, folder: Path, flip_order: list[int]) -> dict[str, float]:
        from twin.data import Split

        split, found = Split(folder, "val", self.model.recipe), []
        for chosen in np.array_split(np.arange(len(split)), math.ceil(len(split) / 32)):
            with torch.no_grad(), self.autocast():
                maps = self.model.flip_tested(split.plain_crops(chosen).to(self.device), flip_order)
            found.append(coding.decode_udp(maps.cpu()))
        cells, confidences = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
        return split.scores(cells / (self.model.side - 1), confidences)


def changed(recipe: Recipe, assignments: list[str]) -> Recipe:
    for assignment in assignments:
        recipe = replace(recipe, **from_yaml(Recipe, assignment.replace("=", ": ")))
    return recipe


def random_work(options: argparse.Namespace, training: bool) -> tuple[Pose, Tensors]:
    recipe, towers = RECIPES[options.recipe]
    recipe = changed(recipe, options.set)
    # Tokens are bytes here, so these names are as long as AP-10K's longest under CLIP's tokenizer.
    prompts = [f"k{k:02}" for k in range(17)]
    model = Pose(recipe, towers, prompts, with_text=training)
    size, count = recipe.image_size, options.batch or recipe.batch
    points = torch.rand(count, len(prompts), 2) * size
    batch = coding.encode(points, torch.rand(points.shape[:2]) < 0.8, model.side, recipe)
    batch["images"] = torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
    return model, batch


def export(options: argparse.Namespace) -> dict[str, Any]:
    model, batch = random_work(options, training=False)
    model.requires_grad_(False).eval()
    torch.onnx.export(model, (batch["images"],), options.file, dynamo=True, verbose=False)
    return {"file": str(options.file)}


def time_steps(options: argparse.Namespace) -> dict[str, Any]:
    training = options.mode == "train"
    model, batch = random_work(options, training)
    runner, count = Runner(model, options), len(batch["images"])
    step = runner.trainer()[0] if training else runner.predictor()
    if runner.on_gpu:
        batch = {name: x.pin_memory() for name, x in batch.items()}

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step(batch)
        runner.wait()
        return (time.perf_counter() - start) / steps

    seconds_for(5 if runner.on_gpu else options.warmup)
    # A GPU's steps overlap with their launches, so they are timed together.
    runs = [options.steps] if runner.on_gpu else [1] * options.steps

    def measure() -> dict[str, Any]:
        rate = count / statistics.median(map(seconds_for, runs))
        return {"images_per_second": rate} | runner.describe()

    return serve(measure) if options.on_request else measure()


def train(options: argparse.Namespace) -> dict[str, Any]:
    from twin.data import Batches, Split

    recipe, towers = RECIPES["tiny"]
    recipe = changed(HEATMAP_RECIPE if options.backbone else recipe, options.set)
    split = Split(options.data, "train", recipe)
    model = (
        HeatmapModel(recipe, options.backbone, split.prompts)
        if options.backbone
        else Pose(recipe, towers, split.prompts)
    )
    runner = Runner(model, options)
    batches = Batches(split, model.side, 5000 if options.seconds else options.epochs, options.seed)
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=options.workers, pin_memory=runner.on_gpu
    )
    step, optimiser = runner.trainer()
    rates = [group["lr"] for group in optimiser.param_groups]
    steps, start = 0, time.perf_counter()
    for batch in loader:
        done = (
            (time.perf_counter() - start) / options.seconds
            if options.seconds
            else steps / len(batches)
        )
        if done >= 1:
            break
        share = min(1, 0.001 + 0.999 * 60 * done) * (1 + math.cos(math.pi * done)) / 2
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * share
        loss = step(batch)
        if steps % 300 == 0:
            print(f"step {steps}, {done:.0%} done: loss {loss.item():.5f}", file=sys.stderr)
        steps += 1
    runner.wait()
    rate = steps * recipe.batch / (time.perf_counter() - start)
    with runner.autocast():
        model.ready_to_predict()
    scores = runner.evaluate(options.data, split.flip_order)
    return {"steps": steps, "images_per_second": rate} | scores | runner.describe()


def evaluate(options: argparse.Namespace) -> dict[str, Any]:
    model, flip_order = load_model(options.model)
    if model.recipe.coding != "udp":
        sys.exit(f"{options.model}: the peer decodes only udp heatmaps, not {model.recipe.coding}")
    return Runner(model, options).evaluate(options.data, flip_order)


def predict(options: argparse.Namespace) -> dict[str, Any]:
    from twin.data import whole_crops

    model, flip_order = load_model(options.model)
    runner, poses = Runner(model, options), []
    for crops in whole_crops(options.input, model.recipe, 64 if runner.on_gpu else 8):
        with torch.no_grad(), runner.autocast():
            maps = model.flip_tested(crops.to(runner.device), flip_order)
        poses += coding.decode_udp(maps)[0].tolist()
    return {"instances": len(poses)} | runner.describe()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(name: str, action: Callable[..., Any]) -> argparse.ArgumentParser:
        sub = commands.add_parser(name)
        sub.set_defaults(action=action)
        sub.add_argument("--setting", choices=["installed", "eager", "compiled"], default="eager")
        sub.add_argument(
            "--attention", choices=["stock", "products"], help="instead of the setting's"
        )
        sub.add_argument("--precision", choices=["f32", "bf16"], help="instead of the setting's")
        sub.add_argument("--device", default="cpu")
        sub.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
        sub.add_argument("--set", action="append", default=[], help="key=value of the recipe")
        sub.add_argument("--seed", type=int, default=0)
        return sub

    def on_random_work(name: str, action: Callable[..., Any]) -> argparse.ArgumentParser:
        sub = command(name, action)
        sub.add_argument("--recipe", choices=RECIPES, default="paper-vitb")
        sub.add_argument("--batch", type=int)
        return sub

    on_random_work("export", export).add_argument("file", type=Path)
    sub = on_random_work("step", time_steps)
    sub.add_argument("--mode", choices=["train", "infer"], default="train")
    sub.add_argument("--steps", type=int, default=5)
    sub.add_argument("--warmup", type=int, default=2, help="on a CPU")
    sub.add_argument(
        "--on-request", action="store_true", help="warm up, then time once for each line of input"
    )
    sub = command("train", train)
    sub.add_argument("--data", type=Path, required=True)
    sub.add_argument("--epochs", type=int, default=81)
    sub.add_argument("--seconds", type=float, help="of training, instead of --epochs")
    sub.add_argument("--backbone", help="a timm ResNet-50, under a plain heatmap head")
    sub.add_argument("--workers", type=int, default=min(8, len(os.sched_getaffinity(0)) // 3))
    sub = command("eval", evaluate)
    sub.add_argument("model", type=Path)
    sub.add_argument("--data", type=Path, required=True)
    sub = command("predict", predict)
    sub.add_argument("model", type=Path)
    sub.add_argument("input", type=Path)

    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    print(json.dumps(options.action(options)))


if __name__ == "__main__":
    main()
