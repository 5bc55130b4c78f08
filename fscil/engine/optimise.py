"""An optimiser under its learning-rate schedule."""

import math

import torch
from torch import Tensor, nn

from fscil.config.methods import Schedule
from fscil.errors import Diverged


def step_count(schedule: Schedule, steps_per_epoch: int) -> int:
    steps = max(schedule.epochs * steps_per_epoch, schedule.min_steps) if schedule.epochs else 0
    return min(steps, schedule.max_steps or steps)


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad and parameter.numel()]


class ScheduledOptimizer:
    """Linear warm-up, then a cosine to zero. The rate is a function of the step, so resuming needs no state."""

    def __init__(self, module: nn.Module, schedule: Schedule, steps: int) -> None:
        self._schedule, self._steps = schedule, steps
        options = {"lr": schedule.lr, "weight_decay": schedule.weight_decay}
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.SGD(trainable(module), momentum=0.9, fused=True, **options)  # type: ignore[arg-type]
            if schedule.optimizer == "sgd"
            else torch.optim.AdamW(trainable(module), fused=True, **options)  # type: ignore[arg-type]
        )

    def step(self, index: int) -> None:
        warm = min(1.0, (index + 1) / (self._schedule.warmup_steps + 1))
        self.optimizer.param_groups[0]["lr"] = (
            self._schedule.lr * warm * (1 + math.cos(math.pi * index / self._steps)) / 2
        )
        self.optimizer.step()
        self.optimizer.zero_grad()

    def require_finite(self, loss: Tensor, index: int) -> None:
        if not loss.isfinite():
            raise Diverged(
                f"The loss is not finite by step {index + 1} of {self._steps}. Lower the learning rate, which is "
                f"{self._schedule.lr:g} (method.schedule.lr, or method.incremental.schedule.lr after the base)."
            )
