"""Run a timm Vision Transformer with experts and a semantic token, leaving its modules as they are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F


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
    x = net.norm_pre(x)
    reads_class_token = net.global_pool == "token"
    depth = len(net.blocks)
    middle = x
    for index, block in enumerate(net.blocks):
        if index == depth * 3 // 4:
            middle = x
        # Nothing reads the last block's patches, so it computes only the tokens in front of them.
        rows = prefix if reads_class_token and index == depth - 1 else None
        x = x[:, :rows] + block.ls1(_attend(block.attn, block.norm1(x), rows))  # Eq. 4
        update = block.ls2(block.mlp(block.norm2(x)))
        if experts and experts[index] is not None:
            update = update + experts[index](x, x[:, 0] if net.cls_token is not None else x.mean(1))
        x = x + update  # Eq. 6
    x = net.norm(x)
    pooled = net.fc_norm(net.pool(x)).float()
    return Encoded(pooled, pooled if token is None else x[:, 1].float(), net.norm(middle[:, prefix:]).mean(1).float())


def _attend(attention: Any, x: Tensor, rows: int | None) -> Tensor:
    """Self-attention's output for the first `rows` tokens, or for all."""
    if rows is None:
        return attention(x)
    heads = attention.qkv(x).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    query, key = attention.q_norm(heads[0, :, :, :rows]), attention.k_norm(heads[1])
    mixed = F.scaled_dot_product_attention(query.to(heads.dtype), key.to(heads.dtype), heads[2])
    return attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))
