"""pycocotools as a peer, without PyTorch's start-up.

python bench/coco_peer.py LABELS.json RESULTS.json    # scores, as `ppap score`
python bench/coco_peer.py LABELS.json                 # reads everything, as `data check`
"""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_scores(labels: Path, results: str | list[dict[str, Any]]) -> dict[str, float]:
    with contextlib.redirect_stdout(sys.stderr):
        truth = COCO(labels)
        truth.dataset.setdefault("info", {})
        scorer = COCOeval(truth, truth.loadRes(results), "keypoints")
        category = truth.dataset["categories"][0]
        sigmas = category.get("sigmas", [0.05] * len(category["keypoints"]))
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(["AP", "AP50", "AP75", "APM", "APL", "AR"], scorer.stats, strict=False))


def read_all(labels: Path) -> dict[str, float]:
    with contextlib.redirect_stdout(sys.stderr):
        truth = COCO(labels)
    for entry in truth.imgs.values():
        Image.open(labels.parents[1] / "images" / entry["file_name"]).load()
    return {"instances": len(truth.anns)}


if __name__ == "__main__":
    file = Path(sys.argv[1])
    print(json.dumps(coco_scores(file, sys.argv[2]) if sys.argv[2:] else read_all(file)))
