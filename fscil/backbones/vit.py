"""Run a timm Vision Transformer with experts and a semantic token, without changing its modules.

Equation numbers are those of DEM-ViT.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

_UNFUSED_TOKENS = 600  # with more tokens, the full matrix of attention scores takes too much memory


class Encoded(NamedTuple):
    """Three feature vectors for each image, each (n, width).

    `pooled` is the network's usual output, and `semantic` is the semantic token's. `middle` is the mean patch token
    after three quarters of the blocks, where the patches still describe texture.
    """

    pooled: Tensor
    semantic: Tensor
    middle: Tensor


def is_plain(net: Any) -> bool:
    """Whether `net` is timm's standard ViT with standard blocks, which is all that `encode` can run."""
    return type(net) is VisionTransformer and all(type(block) is Block for block in net.blocks)


def encode(net: Any, images: Tensor, experts: Sequence[Any] = (), token: Tensor | None = None) -> Encoded:
    """Run `net` on normalised `images`, (n, 3, size, size).

    `experts` is empty, or has an `ExpertLayer` or None for each block. `token`, (width,), is the semantic token.
    Without it, the result's `semantic` is the same as its `pooled`.
    """
    x = net._pos_embed(net.patch_embed(images)).float()
    prefix = net.num_prefix_tokens
    if token is not None:  # Eq. 13: it goes right after the class token
        x = torch.cat([x[:, :1], token.expand(x.shape[0], 1, -1), x[:, 1:]], 1)
        prefix += 1
    x = net.norm_pre(x).to(next(net.blocks.parameters()).dtype)
    # Blocks that are already in bf16 run without autocast, which would convert to fp32 and back at every LayerNorm.
    with nullcontext() if x.dtype == torch.float32 else torch.autocast(x.device.type, enabled=False):
        x, middle = _blocks(net, x, experts, prefix)
    x = net.norm(x.float())
    pooled = net.fc_norm(net.pool(x)).float()
    middle = net.norm(middle[:, prefix:].float()).mean(1)
    return Encoded(pooled, pooled if token is None else x[:, 1], middle)


def _blocks(net: Any, x: Tensor, experts: Sequence[Any], prefix: int) -> tuple[Tensor, Tensor]:
    """Return the tokens after the last block, and those after three quarters of the blocks.

    `x` is (n, tokens, width). Its first `prefix` tokens are the class, semantic and register tokens; patches follow.
    """
    depth, middle = len(net.blocks), x
    for index, block in enumerate(net.blocks):
        if index == depth * 3 // 4:
            middle = x
        # If the output is the class token, nothing reads the last block's patches, so that block skips them.
        rows = prefix if net.global_pool == "token" and index == depth - 1 else None
        x = x[:, :rows] + block.ls1(_attend(block.attn, block.norm1(x), rows))  # Eq. 4
        update = block.ls2(block.mlp(block.norm2(x)))
        if experts and experts[index] is not None:
            summary = x[:, 0] if net.cls_token is not None else x.mean(1)
            update = update + experts[index](x, summary)
        x = x + update  # Eq. 6
    return x, middle


def _attend(attention: Any, x: Tensor, rows: int | None) -> Tensor:
    """Self-attention's output for the first `rows` tokens, or for all of them if `rows` is None."""
    # Variants such as differential or gated attention have formulas of their own, so they run unchanged.
    if type(attention) is not Attention or getattr(attention, "gate", None):
        return attention(x)[:, :rows]
    packed = attention.qkv(x).unflatten(-1, (3, attention.num_heads, -1))
    query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()  # each (n, heads, tokens, head width)
    query = attention.q_norm(query[:, :, :rows]).to(value.dtype)
    key = attention.k_norm(key).to(value.dtype)
    if x.is_cpu and value.dtype == torch.bfloat16 and x.shape[1] <= _UNFUSED_TOKENS:
        # Here torch's fused kernel takes twice as long forward, and up to seven times as long backward.
        # Centring the keys does not change the softmax, and keeps the scores small enough for bf16.
        scaled = query * attention.scale
        centred = key - key.mean(2, keepdim=True)
        mixed = (scaled @ centred.mT).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value)
    return attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
