#!/usr/bin/env python3
"""Gives ppap a file past each limit, under a memory cap of 1 GiB: limits.py PPAP."""

import json
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / "fixtures/pose/model-v1.safetensors"


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def cases(folder):
    """A name, ppap's arguments, and what its refusal must say."""
    picture = folder / "huge.png"
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 16000, 16000, 8, 2, 0, 0, 0))
    picture.write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(b"\0")))
    yield "picture", ["predict", MODEL, picture, "--out", folder / "out"], "250 megapixels"

    labels = sparse(folder / "long.json", b"{", 2**31 + 1)
    yield "labels", ["data", "check", labels], "2 GiB"

    (folder / "deep.json").write_text("[" * 1_000_000)
    yield "JSON nesting", ["data", "check", folder / "deep.json"], "limit of 64"

    (folder / "deep.yaml").write_text("kpt_shape: " + "[" * 100_000)
    yield "YAML nesting", ["data", "check", folder / "deep.yaml"], "limit of 64"

    category = {"id": 1, "keypoints": [f"k{i}" for i in range(100_000)]}
    many = folder / "many.json"
    animal = {"id": 1, "image_id": 1, "category_id": 1, "keypoints": [1] * 300_000}
    images = [{"id": 1, "file_name": "huge.png"}]
    many.write_text(
        json.dumps({"images": images, "annotations": [animal], "categories": [category]})
    )
    yield "keypoints", ["data", "check", many], "512"

    size = 100_000_001
    weights = sparse(folder / "header.safetensors", struct.pack("<Q", size) + b"{", size + 8)
    yield "safetensors header", ["clip", "embed", "cat", "--clip", weights], "100 MB"

    with zipfile.ZipFile(folder / "program.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", b"(" * size)
    yield "pickle", ["clip", "embed", "cat", "--clip", folder / "program.pth"], "100 MB"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


def main(ppap):
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments, expected in cases(Path(folder)):
            command = [ppap, *arguments, "--device", "cpu", "--threads", "2"]
            start = time.perf_counter()
            result = subprocess.run(
                command, capture_output=True, text=True, preexec_fn=cap_memory, check=False
            )
            seconds, said = time.perf_counter() - start, result.stdout + result.stderr
            passed = result.returncode == 2 and expected in said and seconds < 1
            print(f"{name}: {seconds:.2f} s", "" if passed else f"FAILED: {said[-500:]}")
            failures += not passed
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
