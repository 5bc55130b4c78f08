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
        labels, classifier = batch.labels.to(engine.device.where), self.head.classifier
        if not batch.session:
            classifier.put(slice(None), F.normalize(torch.randn(classifier.rows.shape), dim=1))
            spec = batch.training_spec(self.config.backbone.size, self.settings.schedule, self.settings.augmentation)
            engine.train(Objective(self, self.base_loss), spec)
            self.backbone.freeze(engine.device.bf16)
        features = self.embed(batch.images, engine)[:, : self.backbone.width]
        remembered = self.memory.means[: batch.new.start].clone()
        self.memory.add(features, labels)
        with torch.no_grad():
            if not batch.session:
                self.confidence.fit(self.head(features), labels)
                return
            # Projections share a large common part, which trained rows lack. With it, new rows would win every image.
            directions = self.head.project(self.memory.means[batch.new]) - self.head.project(remembered).mean(0)
            classifier.put(batch.new, classifier.rows[: batch.new.start].norm(dim=1).mean() * F.normalize(directions))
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
