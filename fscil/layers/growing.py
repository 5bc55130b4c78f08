"""Modules whose tensors gain rows from one session to the next."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def load_resized(module: nn.Module, state: Mapping[str, Tensor], strict: bool = True) -> None:
    """Load `state`, first giving each tensor its stored shape. So restoring needs no replay of earlier growth."""
    for key, stored in state.items():
        path, _, name = key.rpartition(".")
        owner = module.get_submodule(path)
        own = getattr(owner, name, None)
        if isinstance(own, Tensor) and own.shape != stored.shape:
            empty = own.new_empty(stored.shape)
            setattr(owner, name, nn.Parameter(empty, own.requires_grad) if isinstance(own, nn.Parameter) else empty)
    module.load_state_dict(state, strict)


class Growing(nn.Module):
    """A module whose parameters and buffers can be replaced by ones of another shape."""

    def assign(self, name: str, value: Tensor) -> None:
        old = getattr(self, name)
        value = value.detach().to(old.device, old.dtype)
        setattr(self, name, nn.Parameter(value, old.requires_grad) if isinstance(old, nn.Parameter) else value)

    def append(self, name: str, rows: Tensor) -> None:
        old = getattr(self, name)
        self.assign(name, torch.cat([old, rows.to(old.device, old.dtype)]))


class Rows(Growing):
    """One vector per class."""

    rows: Tensor

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        if learned:
            self.rows = nn.Parameter(torch.zeros(0, width))
        else:
            self.register_buffer("rows", torch.zeros(0, width))

    def __len__(self) -> int:
        return len(self.rows)

    def grow(self, count: int) -> None:
        self.append("rows", torch.zeros(count, self.rows.shape[1]))

    @torch.no_grad()
    def put(self, classes: Tensor | slice, values: Tensor) -> None:
        self.rows[classes] = values.to(self.rows)

    def cosine(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features, dim=-1) @ nn.functional.normalize(self.rows, dim=-1).T
