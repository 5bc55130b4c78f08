"""The state of an unfinished training run, kept in the store so that any machine can go on from it."""

from collections import defaultdict

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from fscil.store.objects import Store


class Checkpoint:
    """`key` must identify the config and the images: whatever is found under it is trusted."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, f"checkpoints/{key}.safetensors"

    def save(self, epoch: int, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"module/{name}": value for name, value in _changing(module).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        self._store.write(self._key, save({**tensors, "epoch/": torch.tensor(epoch)}))

    def read(self) -> bytes | None:
        return self._store.read(self._key)

    def discard(self) -> None:
        self._store.delete(self._key)


def resume(data: bytes, module: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Load a checkpoint and return the number of finished epochs."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load(data).items():
        group, name = key.split("/")
        groups[group][name] = value
    with torch.no_grad():
        for name, value in _changing(module).items():
            value.copy_(groups["module"][name])
    state = {int(group): values for group, values in groups.items() if group.isdigit()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return int(groups["epoch"][""])


def _changing(module: nn.Module) -> dict[str, Tensor]:
    trained = {name: value for name, value in module.named_parameters() if value.requires_grad and value.numel()}
    return trained | {name: value for name, value in module.named_buffers() if "running_" in name or "tracked" in name}
