"""The baselines: closed-form classifiers on a frozen backbone's unit-length features."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.config import Experiment
from fscil.config.methods import PrototypeConfig, RidgeConfig
from fscil.engine import Engine
from fscil.heads.confidence import HeldOutScores
from fscil.heads.discriminant import mean_weights, ridge_weights
from fscil.heads.folds import cross_validated
from fscil.heads.memory import MomentMemory, Moments
from fscil.layers.growing import Rows
from fscil.methods.base import Method, TrainingBatch


class _Linear(Method):
    replays = False
    fixes_encoder = True
    derived_parts = ("classifier", "confidence")

    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__(config, backbones, text_width)
        self.classifier = Rows(self.backbone.width, learned=False)

    @abstractmethod
    def weights(self, moments: Moments) -> Tensor: ...

    def expand(self, session: int, new_classes: int) -> None:
        """Nothing trains, and `refit` sets the classifier's shape."""

    def trains_encoder_on(self, labels: Tensor) -> Tensor:
        return torch.zeros_like(labels, dtype=torch.bool)

    def learn(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores:
        return self.refit(batch, engine)

    def refit(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores:
        assert isinstance(self.config.method, PrototypeConfig | RidgeConfig)
        rows = batch.sample(self.config.method.memory_images)
        features = self._unit(self.embed(batch.images, engine, rows))
        labels, unseen = batch.labels[rows].to(features.device), ~batch.trained[rows].to(features.device)
        memory = MomentMemory.of(features, labels, unseen)
        self.classifier.assign("rows", self.weights(memory.moments))
        return cross_validated(memory, self.weights)

    def classify(self, features: Tensor) -> Tensor:
        return self._unit(features) @ self.classifier.rows.T

    def _unit(self, features: Tensor) -> Tensor:
        return F.normalize(features[:, : self.backbone.width], dim=1)


class Prototype(_Linear):
    """The nearest class mean, by cosine."""

    def weights(self, moments: Moments) -> Tensor:
        return mean_weights(moments)


class Ridge(_Linear):
    """Class-balanced ridge regression."""

    def weights(self, moments: Moments) -> Tensor:
        assert isinstance(self.config.method, RidgeConfig)
        return ridge_weights(moments, self.config.method.penalty)
