"""Store the tensors that every session rewrites at the precision that they need.

An encoded tensor is one or two entries of a state, whose keys end in `#` and the name of the piece.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

State = dict[str, Tensor]


def encode(state: State, encodings: Mapping[str, str]) -> State:
    """`encodings` maps the start of a key to `int8` (a scale per row) or `upper-fp16` (an upper triangular matrix)."""
    encoded = {}
    for key, value in state.items():
        encoding = next((encoding for start, encoding in encodings.items() if key.startswith(start)), None)
        if encoding is None or value.ndim < 2 or not value.numel():
            encoded[key] = value
        elif encoding == "int8":
            scales = value.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
            encoded |= {f"{key}#int8": (value / scales).round().to(torch.int8), f"{key}#scales": scales}
        else:
            encoded[f"{key}#upper"] = value[_upper_triangle(len(value))].half()
    return encoded


def decode(encoded: State) -> State:
    state = {}
    for name, value in encoded.items():
        key, _, piece = name.partition("#")
        if piece == "int8":
            state[key] = value * encoded[f"{key}#scales"]
        elif piece == "upper":
            side = int((2 * len(value)) ** 0.5)  # the triangle has side · (side + 1) / 2 entries
            state[key] = torch.zeros(side, side).masked_scatter_(_upper_triangle(side), value.float())
        elif not piece:
            state[key] = value
    return state


def _upper_triangle(side: int) -> Tensor:
    return torch.ones(side, side, dtype=torch.bool).triu_()
