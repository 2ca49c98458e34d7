"""Writes tests/fixtures/data: what Pillow, transformers and pycocotools give for made-up inputs.

Run it from the top of the source tree. It needs the real test data, as it also records CLIP's ids
for the test texts and a checksum of Pillow's pixels for each awkward image.
"""

import collections
import contextlib
import gzip
import io
import itertools
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision import transforms
from transformers import CLIPTokenizer

OUT = Path("tests/fixtures/data")
REAL = Path(os.environ.get("PPAP_TEST_DATA", "../shared/data"))
TEXTS = [
    "a photo of a cat.",
    "left front paw",
    "Dog's 2012 caf\u00e9!",
    "cafe\u0301 NA\u00cfVE Stra\u00dfe \u0130stanbul \u039f\u0394\u039f\u03a3",
    "  tabs\tand\r\nlines\u00a0and\u3000wide  ",
    "root_of_tail L_F_Paw 3.14 \u00bd \u2163 \u0663",
    "I'll we've they're it'd 'S ''s don\u2019t &amp; <b>",
    "\u732b\u306e\u5199\u771f \ud55c\uad6d\uc5b4 \u043a\u043e\u0442 "
    "\u0915\u0941\u0924\u094d\u0924\u093e",
    "\U0001f415\u200d\U0001f9ba!! \ufb01sh \u200b\x1c\x7f\u00ad",
    "end!<|endoftext|>again <|startoftext|> <|other|> <|EndOfText|>",
    "aaaaaaaaaaaaaaaaa banananana",
    "",
]


def save(name: str, value: Any) -> None:
    (OUT / name).write_text(json.dumps(value, separators=(",", ":")) + "\n")


def checksum(image: Image.Image) -> list[int]:
    if image.mode == "I;16":  # Pillow would clip it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return [*image.size, zlib.crc32(image.convert("RGB").tobytes())]


def upright_checksums(folder: Path) -> dict[str, list[int]]:
    paths = sorted(
        path for path in folder.rglob("*") if path.suffix in {".jpg", ".png", ".bmp", ".gif"}
    )
    return {
        str(p.relative_to(folder)): checksum(ImageOps.exif_transpose(Image.open(p))) for p in paths
    }


def images(rng: np.random.Generator) -> None:
    folder = OUT / "images"
    folder.mkdir(parents=True, exist_ok=True)
    source = Image.fromarray(rng.integers(0, 256, (23, 37, 3), dtype=np.uint8))
    small = source.crop((0, 0, 9, 6))
    source.save(folder / "rgb.png")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        small.save(folder / f"exif{orientation}.jpg", exif=exif, optimize=True)
    small.save(folder / "exif8.png", exif=exif)
    source.save(folder / "progressive.jpg", progressive=True)
    Image.fromarray(rng.integers(0, 65536, (6, 9), dtype=np.uint16)).save(folder / "grey16.png")
    for mode, name in [("CMYK", "cmyk.jpg"), ("RGBA", "alpha.png")]:
        Image.frombytes(mode, small.size, rng.bytes(9 * 6 * 4)).save(folder / name)
    for mode, name in [
        ("L", "grey.jpg"),
        ("P", "palette.png"),
        ("P", "palette.gif"),
        ("RGB", "rgb.bmp"),
    ]:
        small.convert(mode).save(folder / name)

    bicubic = transforms.InterpolationMode.BICUBIC
    sizes = [(37, 23), (8, 5), (100, 61), (3, 40), (1, 1)]
    views = [
        transforms.Compose([transforms.Resize(n, bicubic), transforms.CenterCrop(n)])
        for n in (5, 7, 8, 23, 48)
    ]
    save(
        "images.json",
        {
            "files": upright_checksums(folder),
            "awkward": upright_checksums(REAL / "awkward-images"),
            "resized": [checksum(source.resize(size, Image.Resampling.BICUBIC)) for size in sizes],
            "cropped": [checksum(view(source)) for view in views],
        },
    )


def byte_symbols() -> dict[int, str]:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {b: chr(b) for b in printable} | {b: chr(256 + i) for i, b in enumerate(others)}


def learn_merges(count: int) -> list[tuple[str, str]]:
    symbols = byte_symbols()
    words = [
        " ".join(symbols[b] for b in word.encode()) + "</w>"
        for word in " ".join(TEXTS).lower().split()
    ]
    merges = []
    for _ in range(count):
        pairs = collections.Counter(
            pair for word in words for pair in itertools.pairwise(word.split(" "))
        )
        left, right = pairs.most_common(1)[0][0]
        merges.append((left, right))
        for _ in range(2):  # neighbouring matches share a space
            words = [
                f" {word} ".replace(f" {left} {right} ", f" {left}{right} ")[1:-1] for word in words
            ]
    return merges


def token_ids(merges: list[Any]) -> list[list[int]]:
    symbols = list(byte_symbols().values())
    tokens = symbols + [s + "</w>" for s in symbols] + ["".join(pair) for pair in merges]
    vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = CLIPTokenizer(vocab=vocab, merges=merges)
    return [tokenizer(text)["input_ids"] for text in TEXTS]


def tokens() -> None:
    merges = learn_merges(80)
    (OUT / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    lines = (
        gzip.decompress((REAL / "clip/bpe_simple_vocab_16e6.txt.gz").read_bytes())
        .decode()
        .split("\n")
    )
    clip = [tuple(line.split(" ")) for line in lines[1:48895]]
    save("tokens.json", {"texts": TEXTS, "small": token_ids(merges), "clip": token_ids(clip)})


def coco_stats(truth: Path, results: Path, sigmas: list[float] | None = None) -> list[float]:
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(str(truth))
        scorer = COCOeval(labels, labels.loadRes(str(results)), "keypoints")
        if sigmas:
            scorer.params.kpt_oks_sigmas = np.array(sigmas)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return [float(value) for value in scorer.stats[:6]]


def poses(rng: np.random.Generator) -> None:
    """Species, crowds, unlabelled animals, tied scores, and noisy, lost and repeated results."""
    sigmas = [0.025, 0.05, 0.08, 0.107]
    names = ["nose", "left_paw", "right_paw", "tail"]
    annotations: list[dict[str, Any]] = []
    results = []
    for index in range(70):
        side = int(rng.choice([20, 32, 60, 96, 150]))
        corner = rng.integers(0, 60, 2)
        points = corner + rng.integers(0, side, (4, 2))
        flags = rng.choice([0, 1, 2], 4, p=[0.2, 0.3, 0.5]) * (rng.random() > 0.08)
        where = {"image_id": int(rng.integers(12)), "category_id": int(rng.choice([3, 7, 9]))}
        annotations.append(
            where
            | {"id": index + 1, "bbox": [*corner.tolist(), side, side], "area": side * side}
            | {"iscrowd": int(rng.random() < 0.08), "num_keypoints": int((flags > 0).sum())}
            | {"keypoints": np.c_[points * (flags > 0)[:, None], flags].ravel().tolist()}
        )
        for _ in range(25 if index == 0 else rng.choice([0, 1, 1, 1, 2])):
            guess = (points + rng.normal(0, side * rng.uniform(0.005, 0.09), (4, 2))).round(1)
            results.append(
                where
                | {
                    "score": round(rng.random(), 1),
                    "keypoints": np.c_[guess, np.ones(4)].ravel().tolist(),
                }
            )
    pictures = [
        {"id": int(i), "file_name": f"{i}.png", "width": 256, "height": 256}
        for i in rng.permutation(13)
    ]
    species = [
        {"id": i, "name": f"species {i}", "keypoints": names, "sigmas": sigmas}
        for i in (9, 3, 7, 11)
    ]
    save(
        "truth.json",
        {"info": {}, "images": pictures, "annotations": annotations, "categories": species},
    )
    save("results.json", results)
    example = REAL / "coco-eval/xtcocoapi"
    save(
        "scores.json",
        {
            "made_up": coco_stats(OUT / "truth.json", OUT / "results.json", sigmas),
            "coco": coco_stats(
                example / "example_coco_val.json", example / "example_coco_preds.json"
            ),
        },
    )


if __name__ == "__main__":
    images(np.random.default_rng(1))
    tokens()
    poses(np.random.default_rng(2))
