"""Times ppap and the PyTorch twin in turn, and prints a Markdown table.

    python bench/compare.py                                    # the usual rows
    python bench/compare.py paper-vitb:train:8 --peers eager   # RECIPE:train|infer:BATCH
    python bench/compare.py tiny:run:81 --data DIR             # a whole run of 81 epochs

Each round runs ppap and then each peer (see peer.py), so that a drifting machine slows all alike.
Rates are medians over the rounds, and a ratio is the median of each round's own. A whole run is
timed from the start of the process to its scores.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

BENCH = Path(__file__).resolve().parent
USUAL_ROWS = [
    f"{recipe}:{work}"
    for recipe in ("paper-vitb", "paper-rn50")
    for work in ("train:8", "infer:1", "infer:8")
]
PEERS = {"installed": "as installed", "eager": "tuned eager", "compiled": "compiled"}

Result = dict[str, Any]


def run(command: list[str]) -> Result:
    """The command's JSON, with its own time and memory."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        out.seek(0)
        log.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
        return {"seconds": seconds, "peak_memory_mib": usage.ru_maxrss / 1024} | json.load(out)


def measure(row: str, side: str, options: argparse.Namespace) -> Result:
    """`side` is "ppap" or one of PEERS."""
    recipe, work, count = row.split(":")
    shared = [
        "--device",
        options.device,
        *(["--threads", options.threads] if options.threads else []),
    ]
    ours, peer = [str(options.ppap)], [sys.executable, str(BENCH / "peer.py")]
    if work == "run":
        shared += ["--data", str(options.data), "--epochs", count]
    else:
        steps = options.steps or (20 if options.device != "cpu" or recipe == "tiny" else 5)
        shared += ["--recipe", recipe, "--mode", work, "--batch", count, "--steps", str(steps)]
    if side != "ppap":
        attention = ["--attention", options.attention] if options.attention else []
        return run(
            [*peer, "train" if work == "run" else "step", "--setting", side, *attention, *shared]
        )
    shared += ["--json", *(["--precision", options.precision] if options.precision else [])]
    if work != "run":
        return run([*ours, "bench", "step", *shared])
    with tempfile.TemporaryDirectory() as folder:
        return run([*ours, "train", "--recipe", recipe, "--out", f"{folder}/run", *shared])


def table_lines(row: str, results: dict[str, list[Result]]) -> list[str]:
    recipe, work, count = row.split(":")
    whole_run = work == "run"

    def speeds(side: str) -> list[float]:
        return [1 / r["seconds"] if whole_run else r["images_per_second"] for r in results[side]]

    lines = []
    for side, rounds in results.items():
        title = f"`{recipe}`, {count} epochs" if whole_run else f"`{recipe}` {work}, batch {count}"
        speed = f"{median(speeds(side)):.2f} images/s"
        if whole_run:
            speed = f"{1 / median(speeds(side)):.1f} s, AP {median(r['AP'] for r in rounds):.3f}"
        ratios = [a / b for a, b in zip(speeds("ppap"), speeds(side), strict=True)]
        ratio = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = (
            [title, "ppap", speed, ""]
            if side == "ppap"
            else ["", f"PyTorch {PEERS[side]}, {rounds[0]['precision']}", speed, ratio]
        )
        memory = median(r["peak_memory_mib"] for r in rounds)
        lines.append(f"| {' | '.join(cells)} | {memory:.0f} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=USUAL_ROWS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed in each round")
    parser.add_argument("--data", type=Path, help="a COCO folder, for a whole run")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads")
    parser.add_argument("--precision", help="of ppap; by default its own choice")
    parser.add_argument("--attention", choices=["stock", "products"], help="of the peers")
    parser.add_argument("--ppap", type=Path, default=BENCH.parent / "build/bin/ppap")
    options = parser.parse_args()
    for row in options.rows:
        if not re.fullmatch(r"([\w-]+:(train|infer)|tiny:run):[1-9]\d*", row):
            parser.error(
                f"'{row}' is not RECIPE:train:BATCH, RECIPE:infer:BATCH or tiny:run:EPOCHS"
            )
        if ":run:" in row and not options.data:
            parser.error(f"{row} needs --data")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.ppap.is_file():
        parser.error(f"{options.ppap} is missing: build it, or give --ppap")

    print("| Work | Program | Speed | ppap's speed-up (range) | Peak memory, MiB |")
    print("|---|---|---|---|---|")
    for row in options.rows:
        results: dict[str, list[Result]] = {side: [] for side in ["ppap", *options.peers]}
        for _ in range(options.rounds):
            for side, rounds in results.items():
                rounds.append(measure(row, side, options))
                print(row, side, json.dumps(rounds[-1]), file=sys.stderr)
        print("\n".join(table_lines(row, results)), flush=True)


if __name__ == "__main__":
    main()
