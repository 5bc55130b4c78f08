"""DEM-ViT's Eq. 1–13, against cases worked by hand and against a plain loop."""

import math

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from fscil.backbones import vit
from fscil.config.methods import Experts, Growth
from fscil.layers.experts import ExpertLayer


class Gated(timm.layers.Attention):
    def __new__(cls, *arguments, **options):
        return timm.layers.Attention(*arguments, **options, gated=True)


def random_layer(width, count, seed=0):
    torch.manual_seed(seed)
    layer = ExpertLayer(width, Experts(width=4), count)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def looped(layer, tokens, summary):
    weights = torch.softmax(summary @ layer.router.T + layer.router_bias, -1)
    outputs = [
        torch.relu(tokens @ layer.down[e].T + layer.down_bias[e]) @ layer.up[e] + layer.up_bias[e]
        for e in range(layer.count)
    ]
    return layer.scale * sum(weights[:, e, None, None] * output for e, output in enumerate(outputs))


def test_two_experts_by_hand():
    layer = ExpertLayer(2, Experts(width=1, scale=1), 2)
    state = {
        "down": [[[1, 1]], [[1, -1]]], "down_bias": [[0], [0]], "up": [[[1, 0]], [[0, 5]]], "up_bias": [[0, 0], [0, 4]],
        "router": [[math.log(3), 0], [0, 0]], "router_bias": [0, 0],
    }  # fmt: skip
    layer.load_state_dict({name: torch.tensor(value, dtype=torch.float) for name, value in state.items()})
    x = torch.tensor([[[1.0, 2.0]]])
    # The router gives (3/4, 1/4). The first expert gives (3, 0); the second is cut off by ReLU and gives (0, 4).
    assert layer(x, x[:, 0]).flatten().tolist() == pytest.approx([2.25, 1.0])


@given(st.integers(1, 6), st.integers(0, 99))
def test_fused_experts_equal_a_loop(count, seed):
    layer, tokens = random_layer(8, count, seed), torch.randn(3, 5, 8)
    results = []
    for run in (layer, lambda *inputs: looped(layer, *inputs)):
        output = run(tokens, tokens[:, 0])
        results.append([output, *torch.autograd.grad(output.square().sum(), list(layer.parameters()))])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_new_expert_and_its_router_row_are_the_mean_of_the_old():
    layer = random_layer(8, 2)
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    layer.expand(1, Growth())
    for name, value in layer.state_dict().items():
        torch.testing.assert_close(value, torch.stack([*before[name], (before[name][0] + before[name][1]) / 2]))


@pytest.mark.parametrize(
    ("growth", "counts"),
    [
        (Growth(), [2, 3, 3, 4, 4, 5]),
        (Growth(interval=3, init="random"), [2, 3, 3, 3, 4, 4]),
        (Growth(enabled=False), [2] * 6),
        (Growth(interval=1, max_experts=4), [2, 3, 4, 4, 4, 4]),
    ],
)
def test_growth(growth, counts):
    layer, found = random_layer(8, 2), []
    for session in range(6):
        layer.expand(session, growth)
        found.append(layer.count)
    assert found == counts


def test_merging_equal_experts_changes_no_output():
    layer, tokens = random_layer(8, 3), torch.randn(3, 5, 8)
    for value in layer.state_dict().values():
        value[2] = value[0]
    before = layer(tokens, tokens[:, 0])
    layer._merge_closest()
    assert layer.count == 2
    torch.testing.assert_close(layer(tokens, tokens[:, 0]), before)


def test_old_experts_can_be_held():
    layer, tokens = random_layer(8, 2), torch.randn(3, 5, 8)
    layer.expand(1, Growth(train_old=False))
    layer(tokens, tokens[:, 0]).square().sum().backward()
    assert not layer.up.grad[:2].any() and layer.up.grad[2].any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init_values": 0.5, "reg_tokens": 2},
        {"global_pool": "map", "class_token": False},
        {"global_pool": "avg", "pre_norm": True, "qk_norm": True, "scale_attn_norm": True},
        {"attn_layer": "diff"},
        {"attn_layer": "diff", "global_pool": "avg"},
        {"attn_layer": Gated},
    ],
)
def test_without_experts_the_fast_path_is_timms_own(options):
    net, images = timm.create_model("test_vit", img_size=32, num_classes=0, **options).eval(), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(vit.encode(net, images).pooled, net(images))


def test_experts_and_the_semantic_token_against_a_plain_transformer():
    net, images, token = (
        timm.create_model("test_vit", img_size=32, num_classes=0).eval(),
        torch.randn(2, 3, 32, 32),
        torch.randn(64),
    )
    layers = [random_layer(64, 2, seed) for seed in range(6)]
    x = torch.cat([net.cls_token.expand(2, 1, 64), net.patch_embed(images).view(2, 4, 64)], 1) + net.pos_embed
    x = torch.cat([x[:, :1], token.expand(2, 1, 64), x[:, 1:]], 1)
    for block, layer in zip(net.blocks, layers, strict=True):
        x = x + block.attn(block.norm1(x))
        x = x + block.mlp(block.norm2(x)) + looped(layer, x, x[:, 0])
    encoded = vit.encode(net, images, layers, token)
    torch.testing.assert_close(
        torch.stack([encoded.pooled, encoded.semantic], 1), net.norm(x)[:, :2], atol=1e-4, rtol=1e-4
    )


def test_blocks_in_bf16_follow_fp32_forward_and_backward():
    torch.manual_seed(0)
    net, images = timm.create_model("test_vit", img_size=64, num_classes=0).eval(), torch.randn(4, 3, 64, 64)
    layers, token = [random_layer(64, 2, seed) for seed in range(6)], torch.randn(64)
    net.requires_grad_(False)
    found = []
    for dtype in (torch.float32, torch.bfloat16):
        net.blocks.to(dtype)
        encoded = torch.cat(vit.encode(net, images, layers, token), 1)
        found.append((encoded, *torch.autograd.grad(encoded[:, ::2].sum(), layers[0].up)))
    for exact, fast in zip(*found, strict=True):
        assert (fast - exact).norm() < 0.05 * exact.norm()


def test_attention_in_bf16_bears_a_large_common_part_in_queries_and_keys():
    """DINOv2 has one, which must not use up the scores' few bits."""
    torch.manual_seed(0)
    attention, x = timm.layers.Attention(64, 1, qkv_bias=True).requires_grad_(False), torch.randn(4, 20, 64)
    attention.qkv.bias[:128] += 4
    exact = attention(x)
    assert (vit._attend(attention.bfloat16(), x.bfloat16(), None) - exact).norm() < 0.05 * exact.norm()
