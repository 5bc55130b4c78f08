"""Modules whose tensors gain rows from one session to the next."""

from typing import Any

import torch
from torch import Tensor, nn


class Growing(nn.Module):
    """Takes its row counts from the state that it loads, so restoring needs no replay of earlier sessions."""

    def assign(self, name: str, value: Tensor) -> None:
        old = getattr(self, name)
        value = value.detach().to(old.device, old.dtype)
        setattr(self, name, nn.Parameter(value, old.requires_grad) if isinstance(old, nn.Parameter) else value)

    def append(self, name: str, rows: Tensor) -> None:
        old = getattr(self, name)
        self.assign(name, torch.cat([old, rows.to(old.device, old.dtype)]))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, own in [*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)]:
            stored = state_dict.get(prefix + name)
            if stored is not None and stored.shape != own.shape and stored.shape[1:] == own.shape[1:]:
                self.assign(name, torch.empty_like(stored))
        super()._load_from_state_dict(state_dict, prefix, *args)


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
