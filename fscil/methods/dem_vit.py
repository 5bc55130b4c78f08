"""DEM-ViT: a frozen ViT with growing experts and a semantic token, under a prototype classifier."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import alignment_loss
from fscil.backbones.vit import Encoded
from fscil.config import Experiment
from fscil.config.methods import DemVitConfig
from fscil.engine import Engine
from fscil.engine.encoder import Encoder
from fscil.engine.optimise import trainable
from fscil.heads.memory import PrototypeMemory, class_sums
from fscil.layers.adapter import Adapter
from fscil.layers.growing import Rows
from fscil.methods.base import Method, Objective, TrainingBatch

_COSINE_SCALE = 16.0


class DemVit(Method):
    derived_parts = ("head", "memory", "text", "confidence")

    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__(config, backbones, text_width)
        assert isinstance(config.method, DemVitConfig)
        self.settings = config.method
        self.backbone.require_vit("dem_vit")
        self.adapter = Adapter(self.backbone, self.settings.experts, text_width)
        self.head = Rows(self.backbone.width, learned=True)  # for training only
        self.memory = PrototypeMemory(self.backbone.width)
        self.text = Rows(text_width, learned=False)

    def encoders(self) -> list[Encoder]:
        return [Encoder(self.backbone, self.config.backbone.crop, self.adapter)]

    def expand(self, session: int, new_classes: int) -> None:
        for part in (self.head, self.memory, self.text):
            part.grow(new_classes)
        for layer in self.adapter.layers():
            layer.expand(session, self.settings.incremental.growth)

    def trains_encoder_on(self, labels: Tensor) -> Tensor:
        return torch.full_like(labels, bool(trainable(self.adapter)), dtype=torch.bool)

    def learn(self, batch: TrainingBatch, engine: Engine) -> None:
        settings = self.settings
        self._describe(batch)
        if trainable(self.adapter):
            self.head.put(slice(None), self._first_rows(batch, engine))
            schedule = settings.incremental.schedule if batch.session else settings.schedule
            spec = batch.training_spec(self.config.backbone.size, schedule, settings.augmentation)
            engine.train(Objective(self, self.loss), spec)
        self._remember(batch, engine)

    def refit(self, batch: TrainingBatch, engine: Engine) -> None:
        self.expand(0, len(batch.classes))
        self._describe(batch)
        self._remember(batch, engine)

    def classify(self, features: Tensor) -> Tensor:
        return self.logits(self._split(features), self.memory.means)

    def logits(self, encoded: Encoded, prototypes: Tensor) -> Tensor:
        """Eq. 15."""
        visual, semantic = (
            self._similarity(encoded.pooled, prototypes),
            self._similarity(encoded.semantic, self.text.rows),
        )
        return visual + self.settings.semantics.logit_weight * semantic

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """Eq. 16 and 17, per image."""
        semantics = self.settings.semantics
        encoded = self._split(self.encoders()[0].features(images))
        with torch.autocast(images.device.type, enabled=False):
            loss = F.cross_entropy(self.logits(encoded, self.head.rows), targets, reduction="none")
            alignment = alignment_loss(encoded.semantic, targets @ self.text.rows, semantics.temperature)
        return loss + semantics.loss_weight * alignment

    def _similarity(self, features: Tensor, prototypes: Tensor) -> Tensor:
        if self.settings.classifier == "dot":
            return features @ prototypes.T
        return _COSINE_SCALE * F.normalize(features, dim=1) @ F.normalize(prototypes, dim=1).T

    def _describe(self, batch: TrainingBatch) -> None:
        if self.settings.semantics.enabled and batch.new_classes:
            self.text.put(batch.new, batch.text_prototypes(overhead=self.config.imagery.overhead is not False))

    def _remember(self, batch: TrainingBatch, engine: Engine) -> None:
        pooled = self._split(self.embed(batch.images, engine)).pooled
        self.memory.add(pooled, batch.labels.to(pooled.device))

    def _first_rows(self, batch: TrainingBatch, engine: Engine) -> Tensor:
        """Random in the base session; later, the prototypes of the old classes and of the shots."""
        if not batch.session:
            return 0.02 * torch.randn(self.head.rows.shape)
        pooled = self._split(self.embed(batch.images, engine)).pooled
        labels = batch.labels.to(pooled.device)
        shots = class_sums(pooled, labels, len(self.head)) / torch.bincount(labels, minlength=len(self.head))[:, None]
        return torch.cat([self.memory.means[: batch.new.start], shots[batch.new]])

    def _split(self, features: Tensor) -> Encoded:
        return self.encoders()[0].split(features)
