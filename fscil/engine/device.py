"""Where and in what precision this process computes, and its place among the workers."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from fscil.config.experiment import EngineSettings
from fscil.config.loading import validate

# Compiling takes about 45 s and saves about a tenth of a millisecond per ViT-B training image on an H200.
_COMPILE_FROM_IMAGES = 400_000
_CPU_PIXELS = 32 * 112**2


def runtime_of_process(defaults: EngineSettings) -> EngineSettings:
    """The stream's settings, unless `FSCIL_PRECISION` or `FSCIL_COMPILE` overrides them."""
    chosen = {key: value for key in EngineSettings.model_fields if (value := os.environ.get(f"FSCIL_{key.upper()}"))}
    return validate(EngineSettings, defaults.model_dump() | chosen, "FSCIL_PRECISION or FSCIL_COMPILE")


@dataclass(frozen=True)
class Device:
    where: torch.device
    bf16: bool
    compile: bool | None
    rank: int
    workers: int

    @classmethod
    def detect(cls, settings: EngineSettings) -> Self:
        if torch.cuda.is_available():
            where = torch.device("cuda", torch.cuda.current_device())
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            torch.backends.cudnn.benchmark = True
        else:
            where, native = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
        bf16 = native if settings.precision == "auto" else settings.precision == "bf16"
        rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        return cls(where, bf16, settings.compile, rank, workers)

    @property
    def is_gpu(self) -> bool:
        return self.where.type == "cuda"

    @property
    def name(self) -> str:
        return f"{torch.cuda.get_device_name(self.where) if self.is_gpu else 'cpu'} {'bf16' if self.bf16 else 'fp32'}"

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.where.type, torch.bfloat16, enabled=self.bf16)

    def compiled(self, module: Callable[..., Tensor], images: int, graphs: bool = True) -> Any:
        """`module` compiled whole, with CUDA graphs, if a job of that many images repays it."""
        worthwhile = self.is_gpu and images >= _COMPILE_FROM_IMAGES if self.compile is None else self.compile
        if not worthwhile:
            return module
        return torch.compile(module, mode="reduce-overhead" if self.is_gpu and graphs else None, dynamic=False)

    def images_per_pass(self, size: int, training: bool) -> int:
        """The most images to push through at once: an even number, at about 100 MB each to train at 224 px."""
        budget = 0.7 * torch.cuda.get_device_properties(self.where).total_memory if self.is_gpu else 2e9
        fitting = budget / (2000 * max(size, 64) ** 2 * (1 if self.bf16 else 2))
        if not training:  # on a CPU, activations that stay in its caches are faster than large batches
            fitting = min(4 * fitting, 512) if self.is_gpu else _CPU_PIXELS / max(size, 64) ** 2
        return max(2, int(fitting) // 2 * 2)

    def share(self, count: int) -> slice:
        """This worker's part of `count` items, cut between pairs."""
        pairs = (count + 1) // 2
        return slice(*(min(count, 2 * (pairs * rank // self.workers)) for rank in (self.rank, self.rank + 1)))

    def gather(self, value: Any) -> list[Any]:
        if self.workers == 1:
            return [value]
        gathered = [None] * self.workers
        dist.all_gather_object(gathered, value)
        return gathered

    def total(self, value: Tensor) -> Tensor:
        if self.workers > 1:
            dist.all_reduce(value)
        return value
