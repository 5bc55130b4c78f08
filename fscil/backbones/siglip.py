"""Convert SigLIP's image encoder from transformers' layout to timm's, so that it runs like any other ViT."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# Each maps transformers' module names to timm's: first within every block, then outside the blocks.
_BLOCK = {
    "layer_norm1": "norm1",
    "self_attn.out_proj": "attn.proj",
    "layer_norm2": "norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
_ONCE = {
    "embeddings.patch_embedding": "patch_embed.proj",
    "post_layernorm": "norm",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp.fc1": "attn_pool.mlp.fc1",
    "head.mlp.fc2": "attn_pool.mlp.fc2",
}


def load_image_tower(folder: Path, size: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read the model in `folder`. Return options for timm's `vit_base_patch16_siglip_224`, and its state dict.

    The position embeddings are resampled for images of `size` pixels a side.
    """
    import transformers
    from timm.layers import resample_abs_pos_embed

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tower = transformers.SiglipVisionModel.from_pretrained(folder)
    config, width = tower.config, tower.config.hidden_size
    source = {key.removeprefix("vision_model."): value for key, value in tower.state_dict().items()}
    positions = source["embeddings.position_embedding.weight"][None]
    state = {
        "pos_embed": resample_abs_pos_embed(positions, [size // config.patch_size] * 2, num_prefix_tokens=0),
        "attn_pool.latent": source["head.probe"],
    }
    for kind in ("weight", "bias"):
        state |= {f"{new}.{kind}": source[f"{old}.{kind}"] for old, new in _ONCE.items()}
        # The pooling head packs query, key and value into one tensor, from which timm splits off the query.
        packed = source[f"head.attention.in_proj_{kind}"]
        state |= {f"attn_pool.q.{kind}": packed[:width], f"attn_pool.kv.{kind}": packed[width:]}
        for layer in range(config.num_hidden_layers):
            old, new = f"encoder.layers.{layer}", f"blocks.{layer}"
            state |= {f"{new}.{to}.{kind}": source[f"{old}.{name}.{kind}"] for name, to in _BLOCK.items()}
            projections = [source[f"{old}.self_attn.{part}_proj.{kind}"] for part in "qkv"]
            state[f"{new}.attn.qkv.{kind}"] = torch.cat(projections)
    options = {
        "img_size": size,
        "patch_size": config.patch_size,
        "embed_dim": width,
        "depth": config.num_hidden_layers,
        "num_heads": config.num_attention_heads,
        "mlp_ratio": (config.intermediate_size + 0.5) / width,  # timm rounds width × ratio down, hence the 0.5
        "act_layer": "gelu_tanh",
    }
    return options, state
