"""An optimiser together with its learning-rate schedule."""

import math

import torch
from torch import Tensor, nn

from fscil.config.methods import Schedule
from fscil.errors import Diverged


def step_count(schedule: Schedule, steps_per_epoch: int) -> int:
    """The steps in `schedule.epochs` epochs, kept within `min_steps` and `max_steps`. No epochs means no steps."""
    steps = max(schedule.epochs * steps_per_epoch, schedule.min_steps) if schedule.epochs else 0
    return min(steps, schedule.max_steps or steps)


def trainable(module: nn.Module) -> list[nn.Parameter]:
    """The parameters of `module` that need gradients and are not empty."""
    return [parameter for parameter in module.parameters() if parameter.requires_grad and parameter.numel()]


class ScheduledOptimizer:
    """Optimises a module's trainable parameters for `steps` steps, with linear warm-up and cosine decay to zero.

    The learning rate depends only on the step's index, so a checkpoint need not hold any state of the schedule.
    """

    def __init__(self, module: nn.Module, schedule: Schedule, steps: int) -> None:
        self._schedule, self._steps = schedule, steps
        options = {"lr": schedule.lr, "weight_decay": schedule.weight_decay}
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.SGD(trainable(module), momentum=0.9, fused=True, **options)  # type: ignore[arg-type]
            if schedule.optimizer == "sgd"
            else torch.optim.AdamW(trainable(module), fused=True, **options)  # type: ignore[arg-type]
        )

    def step(self, index: int) -> None:
        """Take step `index`, counted from 0, with the accumulated gradients, and then clear them."""
        warm = min(1.0, (index + 1) / (self._schedule.warmup_steps + 1))
        decay = (1 + math.cos(math.pi * index / self._steps)) / 2
        self.optimizer.param_groups[0]["lr"] = self._schedule.lr * warm * decay
        self.optimizer.step()
        self.optimizer.zero_grad()

    def require_finite(self, loss: Tensor, index: int) -> None:
        """Raise `Diverged` if `loss`, as of step `index`, is infinite or NaN."""
        if not loss.isfinite():
            raise Diverged(
                f"The loss is not finite by step {index + 1} of {self._steps}. Lower the learning rate, which is "
                f"{self._schedule.lr:g} (method.schedule.lr, or method.incremental.schedule.lr after the base)."
            )
