"""Run a timm Vision Transformer with experts and a semantic token, leaving its modules as they are."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

_UNFUSED_TOKENS = 600  # beyond this, keeping every score takes too much memory


class Encoded(NamedTuple):
    """Each (n, width). `middle` is the mean patch three quarters of the way up, which still describes texture."""

    pooled: Tensor
    semantic: Tensor
    middle: Tensor


def is_plain(net: Any) -> bool:
    return type(net) is VisionTransformer and all(type(block) is Block for block in net.blocks)


def encode(net: Any, images: Tensor, experts: Sequence[Any] = (), token: Tensor | None = None) -> Encoded:
    """`experts` has an `ExpertLayer` or None for each block. Without `token`, `semantic` is `pooled`."""
    x = net._pos_embed(net.patch_embed(images)).float()
    prefix = net.num_prefix_tokens
    if token is not None:  # DEM-ViT Eq. 13
        x = torch.cat([x[:, :1], token.expand(x.shape[0], 1, -1), x[:, 1:]], 1)
        prefix += 1
    x = net.norm_pre(x).to(next(net.blocks.parameters()).dtype)
    # Blocks held in bf16 need no autocast, which would widen every LayerNorm and narrow its result again.
    with nullcontext() if x.dtype == torch.float32 else torch.autocast(x.device.type, enabled=False):
        x, middle = _blocks(net, x, experts, prefix)
    x = net.norm(x.float())
    pooled = net.fc_norm(net.pool(x)).float()
    middle = net.norm(middle[:, prefix:].float()).mean(1)
    return Encoded(pooled, pooled if token is None else x[:, 1], middle)


def _blocks(net: Any, x: Tensor, experts: Sequence[Any], prefix: int) -> tuple[Tensor, Tensor]:
    """The tokens after the last block, and those three quarters of the way up."""
    depth, middle = len(net.blocks), x
    for index, block in enumerate(net.blocks):
        if index == depth * 3 // 4:
            middle = x
        # Nothing reads the last block's patches, so it computes only the tokens in front of them.
        rows = prefix if net.global_pool == "token" and index == depth - 1 else None
        x = x[:, :rows] + block.ls1(_attend(block.attn, block.norm1(x), rows))  # Eq. 4
        update = block.ls2(block.mlp(block.norm2(x)))
        if experts and experts[index] is not None:
            update = update + experts[index](x, x[:, 0] if net.cls_token is not None else x.mean(1))
        x = x + update  # Eq. 6
    return x, middle


def _attend(attention: Any, x: Tensor, rows: int | None) -> Tensor:
    """Self-attention's output for the first `rows` tokens, or for all."""
    if type(attention) is not Attention or getattr(attention, "gate", None):  # differential, gated: their own formulas
        return attention(x)[:, :rows]
    query, key, value = attention.qkv(x).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind()
    query, key = attention.q_norm(query[:, :, :rows]).to(value.dtype), attention.k_norm(key).to(value.dtype)
    if x.is_cpu and value.dtype == torch.bfloat16 and x.shape[1] <= _UNFUSED_TOKENS:
        # The CPU's fused kernel takes twice as long forward and up to seven times backward. Centring the keys
        # changes no softmax, and keeps the scores small enough for bf16.
        mixed = ((query * attention.scale) @ (key - key.mean(2, keepdim=True)).mT).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value)
    return attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
