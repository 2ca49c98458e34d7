"""Measures the device's peaks, times ppap and its peers in turn, and writes a table and a chart.

    python bench/compare.py --data DIR --out FOLDER            # the rows that have targets
    python bench/compare.py wide --peers eager                 # other sizes, towers and fusions
    python bench/compare.py paper-vitb:train:8:image_size=128  # RECIPE:WORK:N[:KEY=VALUE...]

WORK is one of
    train, infer   steps at a batch of N, on random weights and crops
    fit            the same training, but ppap runs `ppap train` on --data, with its loader
    run            `tiny` for N epochs on --data, from the start of the process to its scores

Each round runs ppap and then each peer, so that a drifting machine slows all alike. Rates are
medians over the rounds, and a ratio is the median of each round's own.
"""

import argparse
import csv
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from processes import BENCH, Result, Server, run, script

TOWERS = ["paper-vitb", "paper-rn50"]
SUITES = {
    "cpu": [f"{tower}:{work}" for tower in TOWERS for work in ("train:8", "infer:1", "infer:8")],
    "cuda": [f"paper-vitb:{work}" for work in ("train:64", "infer:1", "infer:64")],
    "wide": [
        "paper-vitb:train:1:image_size=384:fusion=attention",
        "paper-vitb:train:7:image_size=256:fusion=heuristic",
        "paper-vitb:train:32:image_size=128:fusion=ensemble",
        "paper-rn50:train:1:image_size=256:fusion=ensemble",
        "paper-rn50:train:7:image_size=384:fusion=attention",
        "paper-rn50:train:32:image_size=128:fusion=heuristic",
        "paper-vitl:train:1:recompute=false",
        "clamp-vitb:train:7:image_size=128",
    ],
}
TORCH = {"installed": "PyTorch as installed", "eager": "PyTorch eager", "compiled": "torch.compile"}
ONNX = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "onnxruntime-int8": "ONNX Runtime"}
OURS = {"ppap": "ppap", "ppap-int8": "ppap"}


class Row:
    """One piece of work, and every program that can do it."""

    def __init__(self, text: str, options: argparse.Namespace, scratch: Path) -> None:
        self.recipe, self.work, self.count, *self.keys = text.split(":")
        self.options, self.scratch, self.on_gpu = options, scratch, options.device != "cpu"
        self.steps = options.steps or (max(50, 500 // int(self.count)) if self.on_gpu else 3)
        self.threads = ["--threads", options.threads] if options.threads else []
        self.common = ["--device", options.device, *self.threads]
        self.model = ["--recipe", self.recipe, "--batch", self.count]
        self.model += [word for key in self.keys for word in ("--set", key)]
        self.precision = ["--precision", options.precision] if options.precision else []

        cpu_inference = self.work == "infer" and not self.on_gpu
        peers = [name for name in options.peers if name in TORCH or cpu_inference]
        self.sides: dict[str, Callable[[], Result]] = {"ppap": self.ours}
        if cpu_inference:
            self.sides["ppap-int8"] = lambda: self.our_steps(["--precision", "int8"])
        if any(name in ONNX for name in peers):
            run([*script("peer.py"), "export", scratch / "model.onnx", *self.model])
        self.sides |= {name: self.start_peer(name) for name in peers}
        self.servers = [side for side in self.sides.values() if isinstance(side, Server)]
        self.results: dict[str, list[Result]] = {name: [] for name in self.sides}

    def title(self) -> str:
        size = f"{self.count} epochs" if self.work == "run" else f"batch {self.count}"
        return ", ".join([f"{self.recipe} {self.work}", size, *self.keys])

    def ppap(self, *words: Any) -> Result:
        return run([self.options.ppap, *words, *self.common, "--json"])

    def our_steps(self, precision: list[str]) -> Result:
        # Under drop-path, a GPU times the library's algorithms for each number of survivors.
        warmup = 150 if self.on_gpu else 1
        timing = ["--mode", self.work, "--steps", self.steps, "--warmup", warmup]
        return self.ppap("bench", "step", *self.model, *timing, *precision)

    def ours(self) -> Result:
        if self.work in ("train", "infer"):
            return self.our_steps(self.precision)
        with tempfile.TemporaryDirectory(dir=self.scratch) as out:
            train = ["train", "--data", self.options.data, "--out", out, *self.precision]
            if self.work == "run":
                return self.ppap(*train, "--recipe", self.recipe, "--epochs", self.count)
            keys = [f"steps={6 * self.steps}", "last_batch=fill", "validate_every=0"]
            self.ppap(*train, *self.model, "--clip", "random", *(f"--set={key}" for key in keys))
            with Path(out, "log.csv").open() as log:
                rows = [row for row in csv.DictReader(log) if row["loss"]]
        rates = [
            (int(b["step"]) - int(a["step"])) / (float(b["seconds"]) - float(a["seconds"]))
            for a, b in itertools.pairwise(rows[len(rows) // 2 :])
        ]
        precision = self.options.precision or ("bf16" if self.on_gpu else "")
        return {"images_per_second": int(self.count) * median(rates), "precision": precision}

    def start_peer(self, name: str) -> Callable[[], Result]:
        steps = ["--steps", self.steps]
        if name in ONNX:
            file = self.scratch / "model.onnx"
            return Server([*script("onnx_peer.py"), name, file, *steps, *self.threads])
        setting = ["--setting", name, *self.common]
        if self.options.attention and name != "installed":
            setting += ["--attention", self.options.attention]
        if self.work == "run":
            data = ["--data", self.options.data, "--epochs", self.count]
            return lambda: run([*script("peer.py"), "train", *data, *setting])
        mode = ["--mode", "infer" if self.work == "infer" else "train", "--warmup", 1]
        return Server(
            [*script("peer.py"), "step", *self.model, *mode, *steps, *setting, "--on-request"]
        )

    def measure(self) -> None:
        for _ in range(self.options.rounds):
            for name, side in self.sides.items():
                self.results[name].append(side())
                print(self.title(), name, json.dumps(self.results[name][-1]), file=sys.stderr)
        for server in self.servers:
            server.close()

    def speeds(self, side: str) -> list[float]:
        whole = self.work == "run"
        return [1 / r["seconds"] if whole else r["images_per_second"] for r in self.results[side]]

    def label(self, side: str) -> str:
        return f"{(OURS | TORCH | ONNX)[side]} {self.results[side][0].get('precision', '')}".strip()

    def table_lines(self, peak: float) -> list[str]:
        def middle(side: str, key: str) -> float:
            return median(result.get(key, 0) for result in self.results[side])

        lines = []
        for side in self.results:
            speed = median(self.speeds(side))
            rate = f"{speed:,.{0 if speed > 100 else 2}f} images/s"
            if self.work == "run":
                rate = f"{1 / speed:.1f} s, AP {middle(side, 'AP'):.3f}"
            ours = "ppap-int8" if side.endswith("int8") else "ppap"
            ratios = [a / b for a, b in zip(self.speeds(ours), self.speeds(side), strict=True)]
            spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
            share = middle(side, "flops_per_second") / peak if side == "ppap" else 0
            memory = middle(side, "peak_memory_mib")
            cells = [
                self.title() if side == "ppap" else "",
                self.label(side),
                rate,
                "" if side in OURS else f"{median(ratios):.2f}x{spread}",
                f"{share:.0%}" if share else "",
                f"{memory:,.0f}" if memory else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
        return lines


def draw_chart(rows: list[Row], title: str, file: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "ppap", "font.size": 9}
    heights = [len(row.results) + 1 for row in rows]
    size = (7, 0.5 + 0.23 * sum(heights))
    figure, axes = plt.subplots(
        len(rows), height_ratios=heights, figsize=size, squeeze=False, layout="constrained"
    )
    for row, (chart,) in zip(rows, axes, strict=True):
        speeds = [median(row.speeds(side)) / median(row.speeds("ppap")) for side in row.results]
        colours = ["#c2410c" if side in OURS else "#94a3b8" for side in row.results]
        chart.bar_label(
            chart.barh([*map(row.label, row.results)], speeds, color=colours), fmt=" %.2f"
        )
        chart.set(xticks=[], frame_on=False)
        chart.set_title(row.title(), loc="left", fontsize=9, fontweight="bold")
        chart.invert_yaxis()
    figure.suptitle(f"Speed relative to ppap: {title}")
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"rows, or a list of them: {', '.join(SUITES)}")
    parser.add_argument("--peers", nargs="+", choices=TORCH | ONNX)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed in each round")
    parser.add_argument("--data", type=Path, help="a COCO folder, for fit and run")
    parser.add_argument("--out", type=Path, help="a folder for table.md and chart.svg")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads")
    parser.add_argument("--precision", help="of ppap; by default its own choice")
    parser.add_argument("--attention", choices=["stock", "products"], help="of tuned PyTorch")
    parser.add_argument("--ppap", type=Path, default=BENCH.parent / "build/bin/ppap")
    options = parser.parse_args()
    on_gpu = options.device != "cpu"
    options.peers = options.peers or (["eager", "compiled"] if on_gpu else [*TORCH, *ONNX])
    if not options.rows:
        options.rows = ["cuda" if on_gpu else "cpu"]
        options.rows += ["paper-vitb:fit:64" if on_gpu else "tiny:run:81"] if options.data else []
    options.rows = [row for name in options.rows for row in SUITES.get(name, [name])]
    for row in options.rows:
        if not re.fullmatch(
            r"[\w-]+:(train|infer|fit):[1-9]\d*(:\w+=[^:]+)*|tiny:run:[1-9]\d*", row
        ):
            parser.error(f"'{row}' is not RECIPE:WORK:N[:KEY=VALUE...]; see --help")
        if re.search(":(fit|run):", row) and not options.data:
            parser.error(f"{row} needs --data")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.ppap.is_file():
        parser.error(f"{options.ppap} is missing: build it, or give --ppap")
    return options


def main() -> None:
    options = read_options()
    chosen = [
        f"--{key}={value}" for key in ("threads", "precision") if (value := vars(options)[key])
    ]
    peaks = run([options.ppap, "bench", "peaks", "--device", options.device, *chosen, "--json"])
    lines = [
        f"{peaks['device']}: {peaks['flops_per_second'] / 1e9:,.0f} GFLOP/s in "
        f"{peaks['precision']}, {peaks['bytes_per_second'] / 1e9:,.0f} GB/s\n",
        "| Work | Program | Speed | ppap's speed-up | Share of peak | Peak MiB |",
        "|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n", flush=True)
    # A GPU's host has the cores and the memory to compile all rows' peers at once.
    groups = [options.rows] if options.device != "cpu" else [[row] for row in options.rows]
    done = []
    for group in groups:
        with tempfile.TemporaryDirectory() as scratch:
            rows = [Row(text, options, Path(scratch)) for text in group]
            for server in (server for row in rows for server in row.servers):
                server.wait_until_ready()
            for row in rows:
                row.measure()
                lines += (new := row.table_lines(peaks["flops_per_second"]))
                print(*new, sep="\n", flush=True)
        done += rows
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "table.md").write_text("\n".join(lines) + "\n")
        draw_chart(done, peaks["device"], options.out / "chart.svg")


if __name__ == "__main__":
    main()
