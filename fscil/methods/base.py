"""What every method offers, and all that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import TextEncoder
from fscil.catalogue.images import Images
from fscil.config import Experiment
from fscil.config.methods import Augmentation, Schedule
from fscil.engine import Engine
from fscil.engine.encoder import Encoder
from fscil.engine.training import TrainingSpec
from fscil.errors import FscilError
from fscil.heads.confidence import Confidence, HeldOutScores
from fscil.heads.memory import rank_in_class
from fscil.layers.experts import ExpertLayer


@dataclass(frozen=True)
class TrainingBatch:
    """The images that a method learns from in one call, those of a class in id order. None is held out.

    `labels` (n,) index `classes`, of which the last `new_classes` are new. `base_rows` (n,) has the label that an image
    had in the base session, or -1 if it came later. `trained` (n,) marks those that the encoder was trained on then.
    """

    session: int
    images: Images
    labels: Tensor
    classes: Sequence[str]
    new_classes: int
    descriptions: Mapping[str, str]
    base_rows: Tensor
    trained: Tensor
    text: TextEncoder | None

    @property
    def new(self) -> slice:
        return slice(len(self.classes) - self.new_classes, None)

    def text_prototypes(self, overhead: bool) -> Tensor:
        """(new classes, text width), from their names and descriptions."""
        assert self.text, "the method has no semantics"
        return self.text.prototypes(self.classes[self.new], self.descriptions, overhead)

    def sample(self, per_class: int) -> Tensor:
        """The rows of at most that many images of each class. Those that did not train the encoder come first."""
        rows = self.trained.int().argsort(stable=True)
        return rows[rank_in_class(self.labels[rows]) < per_class]

    def training_spec(
        self, size: int, schedule: Schedule, augmentation: Augmentation, rows: Tensor | None = None
    ) -> TrainingSpec:
        rows = torch.arange(len(self.labels)) if rows is None else rows
        return TrainingSpec(self.images, self.labels, rows, len(self.classes), size, schedule, augmentation)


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
    """A learner. All its state is in `state_dict()`, and each direct child is stored as one *part*.

    The base session calls `expand` and `learn`. Every later model starts from the parts that this trained: a method
    that `replays` then learns each later batch in turn, and any other gets all images in one call of `refit`.

    `learn` and `refit` may return cross-validated scores, on which the session calibrates `confidence`. Without any, it
    calibrates on the base's training images.
    """

    trains_backbone: ClassVar[bool] = False
    replays: ClassVar[bool] = True
    # Whether later sessions leave the encoder as it is, so that an image's features are worth storing.
    fixes_encoder: ClassVar[bool] = False
    # The parts that `refit` works out from the images. A method without `refit` has none.
    derived_parts: ClassVar[tuple[str, ...]] = ()
    # Tensors to store at lower precision, by the start of their keys. `session/compact.py` has the encodings.
    compact: ClassVar[Mapping[str, Literal["int8", "upper-fp16"]]] = {}

    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbones[0]
        self.confidence = Confidence()

    @abstractmethod
    def expand(self, session: int, new_classes: int) -> None:
        """Grow shapes and set what trains. Needs no data."""

    @abstractmethod
    def learn(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores | None:
        """Learn the base batch or, if the method `replays`, a later one."""

    def refit(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores | None:
        """Work out `derived_parts`, which are still empty, without training the encoder. All classes count as new.

        A method that `replays` gets only the images of the base batch, with their present labels.
        """
        raise FscilError(f"The method {self.config.method.name} cannot take an edit to the images of its base batch.")

    def trains_encoder_on(self, labels: Tensor) -> Tensor:
        """Which images of a base batch with these labels (n,) shape the encoder's weights."""
        return torch.ones_like(labels, dtype=torch.bool)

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
