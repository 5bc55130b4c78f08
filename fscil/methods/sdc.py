"""SDC: train backbone and static projector on the base; afterwards only a dynamic projector and the classifier."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.config import Experiment
from fscil.config.methods import SdcConfig
from fscil.engine import Engine
from fscil.heads.memory import PrototypeMemory
from fscil.layers.projector import ProjectorHead
from fscil.methods.base import Method, Objective, TrainingBatch


class Sdc(Method):
    trains_backbone = True
    fixes_encoder = True
    derived_parts = ("memory", "confidence")

    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__(config, backbones, text_width)
        assert isinstance(config.method, SdcConfig)
        self.settings = config.method
        self.head = ProjectorHead(self.backbone.width, self.settings.projector, self.settings.incremental.alpha)
        self.memory = PrototypeMemory(self.backbone.width)

    def expand(self, session: int, new_classes: int) -> None:
        self.head.expand(session, new_classes)
        self.memory.grow(new_classes)

    def learn(self, batch: TrainingBatch, engine: Engine) -> None:
        if batch.session:
            self._learn_incrementally(batch, engine)
            return
        classifier = self.head.classifier
        classifier.put(slice(None), F.normalize(torch.randn(classifier.rows.shape), dim=1))
        spec = batch.training_spec(self.config.backbone.size, self.settings.schedule, self.settings.augmentation)
        engine.train(Objective(self, self.base_loss), spec)
        self.backbone.freeze(engine.device.bf16)
        self._remember(batch, engine)

    def refit(self, batch: TrainingBatch, engine: Engine) -> None:
        """A class's row becomes the mean of the rows that its images were trained towards."""
        classifier = self.head.classifier
        counts = torch.zeros(len(batch.classes), len(classifier))
        counts.index_put_((batch.labels, batch.base_rows), torch.tensor(1.0), accumulate=True)
        shares = counts / counts.sum(1, keepdim=True)
        classifier.assign("rows", shares.to(engine.device.where) @ classifier.rows)
        self.memory.grow(len(batch.classes))
        self._remember(batch, engine)

    def _remember(self, batch: TrainingBatch, engine: Engine) -> Tensor:
        """Add the batch to the prototypes (Eq. 5), and return its features."""
        features = self.embed(batch.images, engine)[:, : self.backbone.width]
        self.memory.add(features, batch.labels.to(features.device))
        return features

    def _learn_incrementally(self, batch: TrainingBatch, engine: Engine) -> None:
        labels, classifier = batch.labels.to(engine.device.where), self.head.classifier
        remembered = self.memory.means[: batch.new.start].clone()
        features = self._remember(batch, engine)
        with torch.no_grad():
            # Projections share a large common part, which trained rows lack. With it, new rows would win every image.
            directions = self.head.project(self.memory.means[batch.new]) - self.head.project(remembered).mean(0)
            usual_length = classifier.rows[: batch.new.start].norm(dim=1).mean()
            classifier.put(batch.new, usual_length * F.normalize(directions))
        self.head.dynamic.train()  # with fixed BatchNorm statistics, the paper's learning rate wrecks the old classes
        schedule = self.settings.incremental.schedule
        engine.fit(self.head, lambda: self.incremental_loss(features, labels, remembered), schedule)
        self.head.dynamic.eval()

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features[:, : self.backbone.width])

    def base_loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """Eq. 2 and 3, per image."""
        return F.cross_entropy(self.head.logit_scale * self.head(self.backbone(images)), targets, reduction="none")

    def incremental_loss(self, shots: Tensor, labels: Tensor, remembered: Tensor) -> Tensor:
        """Eq. 4 and 6. `remembered` has the prototype of each old class, in order."""
        logits = self.head.logit_scale * self.head(torch.cat([shots, remembered]))
        old = torch.arange(len(remembered), device=labels.device)
        return F.cross_entropy(logits[: len(shots)], labels) + F.cross_entropy(logits[len(shots) :], old)
