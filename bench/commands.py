"""Times whole commands beside their Python equivalents, on generated data at two sizes.

    python bench/commands.py [score check eval photos video start]

Times run from the start of the process to its end, and are the best of `--rounds`. The models are
trained for one step, as speed does not depend on the weights.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from processes import BENCH, run, script

Race = tuple[str, list[Any], list[Any]]  # a title, our command's words, and the peer's command
NAMES = ["nose", *(f"{side}_{part}" for part in "abcdefgh" for side in ("left", "right"))]
PEER = script("peer.py")


def write_data(folder: Path, pictures: int, animals_each: int) -> None:
    """A COCO folder of 640 x 480 photos, with noisy predictions in results.json."""
    random = np.random.default_rng(0)
    for part in "images", "annotations":
        (folder / part).mkdir(parents=True)
    blobs = Image.fromarray(random.integers(256, size=(60, 80, 3), dtype=np.uint8))
    blobs.resize((640, 480)).save(folder / "photo.jpg")
    images = [
        {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(pictures)
    ]
    for image in images:
        (folder / "images" / str(image["file_name"])).hardlink_to(folder / "photo.jpg")
    labels, results = [], []
    for i in range(pictures * animals_each):
        corner = random.integers(10, (430, 270))
        points = corner + random.uniform(0, 200, (len(NAMES), 2))
        guesses = points + random.normal(0, 8, points.shape)
        ids = {"image_id": i // animals_each, "category_id": 1}
        box = {"bbox": [*corner.tolist(), 200, 200], "area": 40000, "iscrowd": 0}
        flat = [np.insert(x.round(1), 2, 2, 1).ravel().tolist() for x in (points, guesses)]
        labels.append(ids | box | {"id": i + 1, "keypoints": flat[0], "num_keypoints": len(NAMES)})
        results.append(ids | {"keypoints": flat[1], "score": random.random()})
    category = {"id": 1, "name": "animal", "keypoints": NAMES, "sigmas": [0.05] * len(NAMES)}
    coco = {"images": images, "annotations": labels, "categories": [category]}
    (folder / "annotations/val.json").write_text(json.dumps(coco))
    (folder / "results.json").write_text(json.dumps(results))


class Races:
    def __init__(self, ppap: Path, scratch: Path) -> None:
        self.ppap, self.scratch = ppap, scratch
        self.data, self.model = cache(self.make_data), cache(self.train)

    def make_data(self, pictures: int, animals_each: int = 1) -> Path:
        """In another process, since a child's peak memory starts from its parent's."""
        with ProcessPoolExecutor(1) as apart:
            folder = self.scratch / f"{pictures}x{animals_each}"
            apart.submit(write_data, folder, pictures, animals_each).result()
        return folder

    def train(self, recipe: str) -> Path:
        labels, out = self.data(5) / "annotations/val.json", self.scratch / recipe
        short = ["--clip", "random", "--batch", 2, "--set", "steps=1", "--set", "coding=udp"]
        run(
            [
                self.ppap,
                "train",
                "--recipe",
                recipe,
                "--data",
                labels,
                "--out",
                out,
                *short,
                "--json",
            ]
        )
        return out / "model.safetensors"

    def predict(self, title: str, recipe: str, given: Path) -> Race:
        model, out = self.model(recipe), self.scratch / "poses"
        ours = ["predict", model, given, "--boxes", "whole", "--out", out]
        return f"`predict`, `{recipe}`, {title}", ours, [*PEER, "predict", model, given]

    def score(self) -> Iterator[Race]:
        for count in 10_000, 100_000:
            folder = self.data(count // 10, 10)
            labels, results = folder / "annotations/val.json", folder / "results.json"
            ours = ["score", "--gt", labels, "--pred", results]
            yield f"`score`, {count:,} animals", ours, [*script("coco_peer.py"), labels, results]

    def check(self) -> Iterator[Race]:
        for count in 10_000, 100_000:
            folder = self.data(count // 10, 10)
            peer = [*script("coco_peer.py"), folder / "annotations/val.json"]
            yield f"`data check`, {count:,} animals", ["data", "check", folder], peer

    def eval(self) -> Iterator[Race]:
        for count in 100, 1000:
            model, data = self.model("tiny"), ["--data", self.data(count)]
            ours = ["eval", model, *data]
            yield f"`eval`, `tiny`, {count:,} animals", ours, [*PEER, "eval", model, *data]

    def photos(self) -> Iterator[Race]:
        for count in 100, 1000:
            yield self.predict(f"{count:,} photos", "tiny", self.data(count) / "images")

    def video(self) -> Iterator[Race]:
        for count in 100, 1000:
            file = self.scratch / f"{count}.mp4"
            source = f"ffmpeg -v error -f lavfi -i testsrc2=size=1280x720 -frames:v {count}"
            subprocess.run([*source.split(), str(file)], check=True)
            yield self.predict(f"{count:,} frames of 720p", "tiny", file)

    def start(self) -> Iterator[Race]:
        for recipe in "paper-vitb", "paper-rn50":
            yield self.predict("one photo", recipe, self.data(5) / "photo.jpg")


def main() -> None:
    kinds = ["score", "check", "eval", "photos", "video", "start"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kinds", nargs="*", help="by default all")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ppap", type=Path, default=BENCH.parent / "build/bin/ppap")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(kinds):
        parser.error(f"{', '.join(unknown)}: choose among {', '.join(kinds)}")

    print("| Command | ppap | Peer | Speed-up | Peak MiB, ppap | Peer |\n|---|---|---|---|---|---|")
    device = ["--device", options.device]
    with tempfile.TemporaryDirectory() as scratch:
        races = Races(options.ppap, Path(scratch))
        for kind in options.kinds or kinds:
            for title, ours, peer in getattr(races, kind)():
                rounds = []
                for _ in range(options.rounds):
                    shutil.rmtree(races.scratch / "poses", ignore_errors=True)
                    mine = run([options.ppap, *ours, *device, "--json"])
                    rounds.append((mine, run(peer + device * (peer[:2] == PEER))))
                a, b = (min(side, key=lambda r: r["seconds"]) for side in zip(*rounds, strict=True))
                print(
                    f"| {title} | {a['seconds']:.2f} s | {b['seconds']:.2f} s | "
                    f"{b['seconds'] / a['seconds']:.1f}x | {a['peak_memory_mib']:,.0f} | "
                    f"{b['peak_memory_mib']:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
