"""The baselines: closed-form classifiers on a frozen backbone's unit-length features."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.config import Experiment
from fscil.config.methods import RidgeConfig
from fscil.engine import Engine
from fscil.heads.discriminant import mean_weights, ridge_weights
from fscil.heads.folds import cross_validated
from fscil.heads.memory import MomentMemory, Moments
from fscil.layers.growing import Rows
from fscil.methods.base import Method, TrainingBatch


class _Linear(Method):
    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__(config, backbones, text_width)
        self.memory = MomentMemory(self.backbone.width)
        self.classifier = Rows(self.backbone.width, learned=False)

    @abstractmethod
    def weights(self, moments: Moments) -> Tensor: ...

    def expand(self, session: int, new_classes: int) -> None:
        self.memory.grow(new_classes)
        self.classifier.grow(new_classes)

    def learn(self, batch: TrainingBatch, engine: Engine) -> None:
        features = self._unit(self.embed(batch.images, engine))
        self.memory.add(features, batch.labels.to(features.device))
        self.classifier.put(slice(None), self.weights(self.memory.moments()))
        self.confidence.fit(*cross_validated(self.memory, self.weights))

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
