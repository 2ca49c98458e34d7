"""Compares ppap with open_clip and transformers on OpenAI's real weights, in every container.

    cd bench && python -m prompts.compare_clip PICTURE... [--models ViT-B/32 RN50]

PyTorch writes each container into a temporary folder. Prints the worst |ours - theirs| / |theirs|
of any picture's or text's features, in f32, and fails if one reaches 1e-4 or a token differs.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from torch import Tensor
from torch.jit._trace import trace
from transformers import CLIPTokenizer

from prompts.convert import to_transformers

PROGRAM = Path(__file__).parents[2] / "build/bin/ppap"
MODELS = {
    "ViT-B/16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B/32": "timm/vit_base_patch32_clip_224.openai",
    "RN50": "timm/resnet50_clip.openai",
}
TEXTS = [
    "a photo of a cat.",
    "Dog's 2012 café!",
    "left_front  paw",
    "ネコの写真 🐈",
    "I'LL (don't)",
]


def ppap(*arguments: object) -> dict[str, Any]:
    command = [str(word) for word in (PROGRAM, "clip", *arguments, "--json")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def containers(
    model: Any, hub_id: str, pixels: Tensor, ids: Tensor, folder: Path
) -> Iterator[tuple[str, object, Tensor]]:
    """Each container's name, what --clip gets, and the peer's features from the same weights."""
    features = torch.cat([model.encode_image(pixels), model.encode_text(ids)])
    yield "open_clip safetensors, by id", hub_id, features
    torch.save({"epoch": 1, "state_dict": model.state_dict()}, folder / "model.pth")
    yield "open_clip .pth", folder / "model.pth", features
    trace(model, (pixels[:1], ids[:1]), check_trace=False).save(str(folder / "model.pt"))
    yield "TorchScript", folder / "model.pt", features
    if not hasattr(model.visual, "transformer"):
        return

    clip = to_transformers(model)

    def features_of_clip() -> Tensor:
        image = clip.visual_projection(clip.vision_model(pixels).pooler_output)
        return torch.cat([image, clip.text_projection(clip.text_model(ids).pooler_output)])

    features = features_of_clip()
    clip.save_pretrained(folder)
    yield "transformers safetensors", folder, features
    clip.config.save_pretrained(folder)
    torch.save(clip.state_dict(), folder / "pytorch_model.bin")
    yield "transformers .bin", folder, features
    for dtype in torch.float16, torch.bfloat16:
        clip.to(dtype).save_pretrained(folder, max_shard_size="100MB")
        clip.float()
        yield f"transformers shards, {dtype}", folder, features_of_clip()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()

    tokenizer = CLIPTokenizer.from_pretrained(MODELS["ViT-B/16"])
    passed = all(ppap("tokenize", text)["ids"] == tokenizer(text).input_ids for text in TEXTS)
    print("tokens", "equal" if passed else "DIFFER from", "transformers'")
    ids = torch.tensor(tokenizer(TEXTS, padding="max_length", max_length=77).input_ids)
    flags = ["--precision", "f32", "--threads", torch.get_num_threads()]
    for name in arguments.models:
        model, prepare = open_clip.create_model_from_pretrained(f"hf-hub:{MODELS[name]}")
        pixels = torch.stack([prepare(Image.open(path)) for path in arguments.pictures])
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            for container, clip, theirs in containers(
                model.eval(), MODELS[name], pixels, ids, folder
            ):
                shutil.copy(hf_hub_download(MODELS[name], "merges.txt"), folder)
                result = ppap("embed", *arguments.pictures, *TEXTS, "--clip", clip, *flags)
                ours = torch.tensor(result["embeddings"])
                error = ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max().item()
                print(f"{name:9} {container:38} {error:.1e}", flush=True)
                passed &= error < 1e-4
                for file in folder.iterdir():
                    file.unlink()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
