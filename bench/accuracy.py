"""Accuracy for the time spent: trains each contender in turn, and writes a table and a plot.

    python bench/accuracy.py --data animalpose --out runs/accuracy
    python bench/accuracy.py --data animalpose --out runs/no-cows --without cow \\
        --runs default:10 default:10:method=plain paper-vitb:10:batch=8

A run is RECIPE:MINUTES[:KEY=VALUE...]. The recipe `resnet50` is a heatmap model on an ImageNet
ResNet-50 in tuned PyTorch, whose start-up and scoring do not count against its time. Runs that
--out already holds are not repeated. Leave the machine to it.
"""

import argparse
import json
import shutil
from pathlib import Path

from processes import BENCH, Result, run, script

USUAL_RUNS = [
    "paper-vitb:40:batch=8",
    "default:10:seed=1",
    "default:10:seed=2",
    "default:40",
    "tiny:10",
    "resnet50:10",
]


def without_species(data: Path, species: str, out: Path) -> Path:
    """A COCO folder cut from the training split, which learns the others and scores this one."""
    train = json.loads((data / "annotations/train.json").read_text())
    wanted = [entry["id"] for entry in train["categories"] if entry["name"] == species]
    if not wanted:
        raise SystemExit(f"{data} has no category '{species}'")
    images, labels = train["images"], train["annotations"]
    scored = [label for label in labels if label["category_id"] in wanted]
    shows_it = {label["image_id"] for label in scored}
    splits = {"train": [x for x in labels if x["image_id"] not in shows_it], "val": scored}
    (out / "annotations").mkdir(parents=True, exist_ok=True)
    if not (out / "images").exists():
        (out / "images").symlink_to((data / "images").resolve())
    for name, kept in splits.items():
        used = {label["image_id"] for label in kept}
        coco = train | {"images": [x for x in images if x["id"] in used], "annotations": kept}
        (out / f"annotations/{name}.json").write_text(json.dumps(coco))
    return out


def train(name: str, data: Path, options: argparse.Namespace) -> Result:
    recipe, minutes, *own_keys = name.split(":")
    keys = options.set + own_keys
    common = ["--data", data, "--device", options.device, *(f"--set={key}" for key in keys)]
    if recipe == "resnet50":
        model = ["--backbone", "timm/resnet50.a1_in1k", "--seconds", 60 * float(minutes)]
        return run([*script("peer.py"), "train", *model, *common])
    folder = options.out / name.replace(":", "_")
    shutil.rmtree(folder, ignore_errors=True)  # a run that was cut short did not have its time
    budget = ["--recipe", recipe, "--time", f"{minutes}m", "--out", folder]
    return run([options.ppap, "train", *budget, *common, "--json"])


def draw_plot(results: dict[str, Result], file: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "ppap"}
    curves: dict[str, list[tuple[float, float]]] = {}
    for name, result in results.items():
        recipe, _, *keys = name.split(":")
        label = " ".join([recipe, *(key for key in keys if not key.startswith("seed="))])
        curves.setdefault(label, []).append((result["seconds"] / 60, result["AP"]))
    figure, chart = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for label, points in curves.items():
        chart.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    chart.set(xlabel="Minutes for a whole run", ylabel="Validation AP", xlim=0)
    chart.grid(alpha=0.3)
    chart.legend()
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--runs", nargs="+", default=USUAL_RUNS)
    parser.add_argument("--without", help="a species to leave out of training, and to score")
    parser.add_argument("--set", nargs="+", default=[], help="KEY=VALUE, before each run's own")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ppap", type=Path, default=BENCH.parent / "build/bin/ppap")
    options = parser.parse_args()
    data = options.data
    if options.without:
        data = without_species(data, options.without, options.out / "data")
    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}

    print("| Run | Minutes | Steps | AP | PCK@0.05 |\n|---|---|---|---|---|")
    for name in options.runs:
        if name not in results:
            results[name] = train(name, data, options)
            saved.write_text(json.dumps(results))
        line = "| `{}` | {:.1f} | {steps:,} | {AP:.3f} | {PCK:.3f} |"
        print(line.format(name, results[name]["seconds"] / 60, **results[name]), flush=True)
    draw_plot(results, options.out / "plot.svg")


if __name__ == "__main__":
    main()
