"""What every method offers, and all that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fscil.backbones.backbone import Backbone
from fscil.catalogue.tables import Images
from fscil.config import Experiment
from fscil.config.methods import Augmentation, Schedule
from fscil.engine import Engine
from fscil.engine.encoder import Encoder
from fscil.engine.training import TrainingSpec
from fscil.heads.confidence import Confidence
from fscil.layers.experts import ExpertLayer


@dataclass(frozen=True)
class TrainingBatch:
    """One session's training images: never test images, never earlier ones. `labels` index `classes`, in which the
    last `new_classes` are new."""

    session: int
    images: Images
    labels: Tensor
    classes: Sequence[str]
    new_classes: int
    descriptions: Mapping[str, str]

    @property
    def new(self) -> slice:
        return slice(len(self.classes) - self.new_classes, None)

    @property
    def named(self) -> Tensor:
        """The classes that need a text prototype: new ones, and those given a description now."""
        wanted = (index >= self.new.start or name in self.descriptions for index, name in enumerate(self.classes))
        return torch.tensor(list(wanted)).nonzero()[:, 0]

    def training_spec(
        self, size: int, schedule: Schedule, augmentation: Augmentation, rows: Tensor | None = None
    ) -> TrainingSpec:
        rows = torch.arange(len(self.labels)) if rows is None else rows
        return TrainingSpec(self.images.pixels, self.labels, rows, len(self.classes), size, schedule, augmentation)


class Answer(NamedTuple):
    """(n, classes) probabilities; (n,) familiarity, which is below zero for an image of no known class."""

    probabilities: Tensor
    familiarity: Tensor


class Objective(nn.Module):
    """A loss as a module's `forward`, so that DDP sees every call."""

    def __init__(self, method: "Method", loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.method = method
        self._loss = loss

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        return self._loss(images, targets)


class Method(nn.Module, ABC):
    """All state is in `state_dict()`, and each direct child is stored as one blob."""

    trains_backbone: ClassVar[bool] = False

    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbones[0]
        self.confidence = Confidence()

    @abstractmethod
    def expand(self, session: int, new_classes: int) -> None:
        """Grow shapes and set what trains. Needs no data."""

    @abstractmethod
    def learn(self, batch: TrainingBatch, engine: Engine) -> None: ...

    @abstractmethod
    def classify(self, features: Tensor) -> Tensor:
        """(n, classes) scores from the encoders' features, side by side."""

    def encoders(self) -> list[Encoder]:
        return [Encoder(self.backbone, self.config.backbone.crop)]

    def expert_layers(self) -> list[ExpertLayer]:
        return [module for module in self.modules() if isinstance(module, ExpertLayer)]

    def answer(self, features: Tensor) -> Answer:
        scores = self.classify(features)
        return Answer((self.confidence.scale * scores).softmax(1), scores.amax(1) - self.confidence.threshold)

    def embed(self, images: Images, engine: Engine, rows: Tensor | None = None) -> Tensor:
        return torch.cat([engine.embed(encoder, images, rows) for encoder in self.encoders()], 1)

    def forward(self, pixels: Tensor) -> Answer:
        """From uint8 (n, side, side, 3)."""
        return self.answer(torch.cat([encoder(pixels) for encoder in self.encoders()], 1))
