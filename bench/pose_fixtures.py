"""Writes what the tests of pose model files compare with, into tests/fixtures/pose.

clamp-{vit,resnet}.pth  small random CLAMP models, laid out as its authors' code saves them
merges.txt              the vocabulary for those
expected.safetensors    `images`, and the twin's flip-tested heatmaps for each of those models
                        and for model-v1.safetensors, which `ppap train` wrote
"""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from oracle import draw_weights, save
from twin.config import Recipe, Towers
from twin.pose import Pose, Tensors, flip_order, load_model

FOLDER = Path(__file__).parent.parent / "tests/fixtures/pose"
AP10K = (
    "left eye,right eye,nose,neck,tail root,left shoulder,left elbow,left front paw,"
    "right shoulder,right elbow,right front paw,left hip,left knee,left back paw,right hip,"
    "right knee,right back paw"
)
PAIRS = [[0, 1], [5, 8], [6, 9], [7, 10], [11, 14], [12, 15], [13, 16]]

RECIPE = Recipe(
    method="clamp", templates=1, image_size=32, head_width=4, context_length=3, decoder_width=4
)
TEXT = Towers(
    image_size=32, image_heads=1, text_width=8, text_heads=1, text_depth=1, text_context=20
)
TOWERS = {
    "vit": replace(TEXT, embedding=16, image_width=8, image_patch=16, image_depth=1),
    "resnet": replace(TEXT, embedding=16, image_kind="resnet", image_width=2, image_stages=(1, 1)),
}


def as_bytes(prompt: str) -> str:
    """With no merges, CLIP has a token for each letter, and another for it at a word's end. The
    twin reads bytes, so a capital stands for the second."""
    return "".join(word[:-1] + word[-1].upper() for word in prompt.split())


def token_table(by_byte: Tensor) -> Tensor:
    """The twin's rows at CLIP's ids, for a vocabulary of one merge."""
    table = torch.zeros(515, by_byte.shape[1])
    for letter in "abcdefghijklmnopqrstuvwxyz":
        table[ord(letter) - 33] = by_byte[ord(letter)]
        table[ord(letter) - 33 + 256] = by_byte[ord(letter.upper())]
    table[-2:] = by_byte[-2:]
    return table


def clamp_state(model: Pose) -> Tensors:
    state = {}
    for name, x in model.state_dict().items():
        if name not in ("name_positions", "prompt_encodings", "clip.logit_scale"):
            state[name.replace("clip.visual.", "backbone.").replace("clip.", "text_encoder.")] = x
    state["text_encoder.token_embedding.weight"] = token_table(model.clip.token_embedding.weight)
    for unused in "", "prompt_encoder.":
        state[unused + "text_projection"] = torch.full((2, 2), torch.nan)
    state["prompt_encoder.positional_embedding"] = torch.full((2, 2), torch.nan)
    return state


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    images = torch.randint(256, (1, 32, 32, 3), dtype=torch.uint8)
    models = {"model-v1.safetensors": load_model(FOLDER / "model-v1.safetensors")}
    for kind, towers in TOWERS.items():
        model = Pose(RECIPE, towers, [as_bytes(prompt) for prompt in AP10K.split(",")])
        draw_weights(model)
        model.ready_to_predict()
        name = f"clamp-{kind}.pth"
        torch.save({"meta": {"epoch": 210}, "state_dict": clamp_state(model)}, FOLDER / name)
        models[name] = model, flip_order(17, PAIRS)
    (FOLDER / "merges.txt").write_text("#version: 0.2\nq z\n")

    expected = {"images": images}
    for name, (model, order) in models.items():
        expected[name] = model.flip_tested(images, order).permute(0, 2, 3, 1)
    save(expected, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()
