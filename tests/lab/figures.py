"""Makes the inputs for two figures of docs/lab.md.

figures.py mean-position TRAIN.json VAL.json OUT.json
    COCO results that put each keypoint at its mean position in the training labels.
figures.py canvas VAL.json PICTURES OUT
    A data set whose photos lie at random in a canvas twice as wide and high. Needs Pillow.
"""

import json
import random
import sys
from pathlib import Path
from statistics import mean


def mean_position(train: Path, val: Path, out: Path) -> None:
    poses = [animal["keypoints"] for animal in json.loads(train.read_text())["annotations"]]
    guess: list[float] = []
    for k in range(0, len(poses[0]), 3):
        labelled = [pose for pose in poses if pose[k + 2] > 0]
        guess += [mean(pose[k] for pose in labelled), mean(pose[k + 1] for pose in labelled), 1]
    results = [
        {"image_id": a["image_id"], "category_id": a["category_id"], "score": 1, "keypoints": guess}
        for a in json.loads(val.read_text())["annotations"]
    ]
    out.write_text(json.dumps(results))


def canvas(val: Path, pictures: Path, out: Path) -> None:
    from PIL import Image, ImageStat

    labels = json.loads(val.read_text())
    rng = random.Random(0)
    shifts = {}
    for image in labels["images"]:
        photo = Image.open(pictures / image["file_name"]).convert("RGB")
        colour = tuple(round(channel) for channel in ImageStat.Stat(photo).mean)
        sheet = Image.new("RGB", (2 * photo.width, 2 * photo.height), colour)
        shifts[image["id"]] = rng.randint(0, photo.width), rng.randint(0, photo.height)
        sheet.paste(photo, shifts[image["id"]])
        image["width"], image["height"] = sheet.size
        path = out / "images" / image["file_name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path, quality=95)
    for animal in labels["annotations"]:
        for axis, shift in enumerate(shifts[animal["image_id"]]):
            animal["bbox"][axis] += shift
            for k in range(0, len(animal["keypoints"]), 3):
                animal["keypoints"][k + axis] += shift * (animal["keypoints"][k + 2] > 0)
    (out / "annotations").mkdir(exist_ok=True)
    (out / "annotations" / "val.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    commands = {"mean-position": mean_position, "canvas": canvas}
    if len(sys.argv) != 5 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))
