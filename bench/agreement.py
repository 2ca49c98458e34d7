"""How far one precision moves keypoints: agreement.py TRUTH REFERENCE OTHER [--cells N].

TRUTH is a COCO label file. The others are `ppap eval --save-predictions` on it, such as in f32 and
in int8. A move is measured in heatmap cells, for the reference's keypoints of confidence over 0.5.
"""

import argparse
import json
import math
from collections import Counter
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "truth", "reference", "other":
        parser.add_argument(name, type=lambda path: json.loads(Path(path).read_text()))
    parser.add_argument("--cells", type=int, default=32, help="along a heatmap's side")
    parser.add_argument(
        "--padding", type=float, default=1.25, help="the crop's side over the box's"
    )
    options = parser.parse_args()

    # Results do not name their box, so only pictures with one animal count.
    animals = options.truth["annotations"]
    counts = Counter(animal["image_id"] for animal in animals)
    sides = {a["image_id"]: max(a["bbox"][2:]) for a in animals if counts[a["image_id"]] == 1}
    others = {pose["image_id"]: pose["keypoints"] for pose in options.other}
    moves = []
    for pose in options.reference:
        if (image := pose["image_id"]) in sides:
            first, second = pose["keypoints"], others[image]
            cell = sides[image] * options.padding / options.cells
            for i in range(0, len(first), 3):
                if first[i + 2] > 0.5:
                    moves.append(math.dist(first[i : i + 2], second[i : i + 2]) / cell)
    near = sum(move < 0.5 for move in moves)
    print(f"{near} of {len(moves)} ({near / len(moves):.2%}) move by under half a cell")


if __name__ == "__main__":
    main()
