"""Whether turning or mirroring an image keeps it a fair image of its class, measured on the base images."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.catalogue.images import Images
from fscil.console import log
from fscil.engine import Engine
from fscil.engine.encoder import Encoder, View

# On DINOv2-S, a half turn scores 0.13 on RESISC45, 0.26 on UC Merced (shadows) and 0.64 on CIFAR-100.
_RECOGNISABLE = 0.4
_FEWEST_IMAGES = 32  # with fewer, no view is recognisable, and turning photographs would do harm


class Symmetry(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.overhead = False
        self.mirrors = False

    def measure(self, overhead: bool | None, encoder: Encoder, images: Images, rows: Tensor, engine: Engine) -> None:
        """`overhead` is the user's setting, if any."""

        def pooled(view: View) -> Tensor:
            return F.normalize(encoder.split(engine.embed(replace(encoder, views=(view,)), images, rows)).pooled, dim=1)

        def is_free(view: View) -> bool:
            if len(rows) < _FEWEST_IMAGES:
                return False
            score = recognisability(pooled(view) - pooled("upright"))
            log.debug("Recognisability of the view %s: %.2f", view, score)
            return score < _RECOGNISABLE

        self.overhead = is_free("half") if overhead is None else overhead
        self.mirrors = self.overhead or is_free("mirrored")

    def views(self, most: int) -> tuple[View, ...]:
        free: tuple[View, ...] = ("upright", "mirrored") if self.mirrors else ("upright",)
        turned: tuple[View, ...] = ("upright", "half", "quarter", "three-quarters")
        return (turned if self.overhead else free)[:most]

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.overhead, self.mirrors])

    def set_extra_state(self, state: Tensor) -> None:
        self.overhead, self.mirrors = state.tolist()


def recognisability(changes: Tensor) -> float:
    """How well the other images predict the direction in which a view moves each held-out image's features.

    Near 1 if the images have a right way round, near 0 if they have none. It is the mean leave-one-out prediction of a
    ridge regression from each change to 1.
    """
    unit = F.normalize(changes, dim=1)
    inverse = torch.linalg.inv(unit @ unit.T + torch.eye(len(unit), device=unit.device))
    return float((1 - inverse.sum(1) / inverse.diagonal()).mean())
