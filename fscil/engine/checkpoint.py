"""The state of an unfinished training run, kept in the store so that any machine can go on from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from fscil.store.objects import Store


class Checkpoint:
    """`key` must identify the config and the images: whatever is found under it is trusted."""

    def __init__(self, store: Store, key: str, run: int = 0) -> None:
        self._store, self._session, self._run = store, key, run
        self._key = f"checkpoints/{key}.{run}.safetensors"

    def following(self) -> "Checkpoint":
        """The checkpoint of the same session's next training run."""
        return Checkpoint(self._store, self._session, self._run + 1)

    def read(self) -> bytes | None:
        return self._store.read(self._key)

    @contextmanager
    def saving(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the number of finished epochs. Training goes on while the store is written to;
        of the epochs that end meanwhile, only the newest is written next."""
        writes: list[Future[None]] = []

        def save_epoch(epoch: int) -> None:
            for write in [write for write in writes if write.cancel() or write.done()]:
                writes.remove(write)
                if not write.cancelled():
                    write.result()
            tensors = {f"module/{name}": value for name, value in _changing(module).items()}
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{index}/{name}": value for name, value in state.items()}
            copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
            writes.append(writer.submit(self._write, {**copies, "epoch/": torch.tensor(epoch)}))

        with ThreadPoolExecutor(1) as writer:
            yield save_epoch
        for write in writes:
            write.result()

    def _write(self, tensors: dict[str, Tensor]) -> None:
        self._store.write(self._key, save(tensors))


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
