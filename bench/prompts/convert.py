"""Turns open_clip's model into transformers', so that one set of weights can be put in both."""

from typing import Any

from torch import Tensor
from transformers import CLIPConfig, CLIPModel

PIECES = [
    ("visual.transformer.resblocks", "vision_model.encoder.layers"),
    ("transformer.resblocks", "text_model.encoder.layers"),
    ("visual.conv1", "vision_model.embeddings.patch_embedding"),
    ("visual.class_embedding", "vision_model.embeddings.class_embedding"),
    ("visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("token_embedding", "text_model.embeddings.token_embedding"),
    ("visual.ln_pre", "vision_model.pre_layrnorm"),
    ("visual.ln_post", "vision_model.post_layernorm"),
    ("ln_final", "text_model.final_layer_norm"),
    (".attn.", ".self_attn."),
    (".ln_", ".layer_norm"),
    (".c_fc.", ".fc1."),
    (".c_proj.", ".fc2."),
]


def renamed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    result = {
        "visual_projection.weight": state.pop("visual.proj").T,
        "text_projection.weight": state.pop("text_projection").T,
    }
    for name, tensor in state.items():
        for old, new in PIECES:
            name = name.replace(old, new)
        if "in_proj_" in name:
            for letter, rows in zip("qkv", tensor.chunk(3), strict=True):
                result[name.replace("in_proj_", f"{letter}_proj.")] = rows
        else:
            result[name] = tensor
    return {name: tensor.contiguous().clone() for name, tensor in result.items()}


def to_transformers(model: Any) -> CLIPModel:
    """For a ViT with QuickGELU."""

    def tower(transformer: Any) -> dict[str, int]:
        return {
            "hidden_size": transformer.width,
            "intermediate_size": 4 * transformer.width,
            "num_hidden_layers": transformer.layers,
            "num_attention_heads": transformer.resblocks[0].attn.num_heads,
        }

    visual, tokens = model.visual, model.vocab_size
    config = CLIPConfig(
        projection_dim=model.text_projection.shape[1],
        vision_config=tower(visual.transformer)
        | {"image_size": visual.image_size[0], "patch_size": visual.patch_size[0]},
        text_config=tower(model.transformer)
        | {"max_position_embeddings": model.context_length, "vocab_size": tokens}
        | {"bos_token_id": tokens - 2, "eos_token_id": tokens - 1},
    )
    return CLIPModel.from_pretrained(None, config=config, state_dict=renamed(model.state_dict()))
