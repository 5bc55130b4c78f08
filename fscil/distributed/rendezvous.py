"""How the ranks of a base session find each other."""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from fscil.distributed.runtime import RENDEZVOUS


def torch_config(backend: str) -> TorchConfig:
    """Ray Train's settings for a process group with `backend`, which is `nccl` or `gloo`.

    On a cluster that fscil started, the ranks find each other through a shared file. Torch's default, a TCP store,
    listens on every interface without a password, and looks up its clients' names in DNS.
    """
    folder = os.environ.get(RENDEZVOUS)
    if not folder:
        return TorchConfig(backend=backend)
    return _InFile(backend=backend, path=f"{folder}/ranks-{uuid.uuid4().hex}")


@dataclass
class _InFile(TorchConfig):
    path: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _InFile) -> None:
        worker_group.execute(_join, backend_config.backend, backend_config.path)


def _join(backend: str, path: str) -> None:
    from ray.train import get_context

    context = get_context()
    dist.init_process_group(
        backend, f"file://{path}", rank=context.get_world_rank(), world_size=context.get_world_size()
    )
