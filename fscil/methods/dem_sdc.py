"""DEM-ViT's experts and SDC's projectors together, over a memory with second moments.

    image → ViT with experts ─┬→ top experts → static and dynamic projectors → cosine ─┬→ score
            (and a companion) └→ memory → calibrated head, text scores ────────────────┘

The base session trains the experts inside the ViT. Incremental sessions grow and train the top experts, which lie
above the point where the memory is taken. So no remembered feature ever drifts, the memory can be replayed through all
that changes, and an image is embedded once in the life of a stream.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import alignment_loss, text_prototypes
from fscil.config import Experiment
from fscil.config.methods import DemSdcConfig, RidgeConfig, Schedule
from fscil.engine import Engine
from fscil.engine.encoder import Encoder
from fscil.heads.calibrated import CalibratedHead, text_score
from fscil.heads.discriminant import covariance_factor, ridge_weights, variance_floor
from fscil.heads.folds import cross_validated
from fscil.heads.memory import KEPT, MomentMemory, class_sums, rank_in_class
from fscil.layers.adapter import Adapter
from fscil.layers.experts import ExpertLayer
from fscil.layers.growing import Rows
from fscil.layers.projector import ProjectorHead
from fscil.methods.base import Method, Objective, TrainingBatch
from fscil.methods.symmetry import Symmetry

_PROBE_IMAGES = 128
_HELD_OUT = 0.2


class DemSdc(Method):
    def __init__(self, config: Experiment, backbones: Sequence[Backbone], text_width: int) -> None:
        super().__init__(config, backbones, text_width)
        assert isinstance(config.method, DemSdcConfig)
        self.settings = settings = config.method
        for backbone in backbones:
            backbone.require_vit("dem_sdc")
        self.companion = backbones[1] if len(backbones) > 1 else None
        # A vision-language backbone is already aligned with its own text encoder; any other needs a trained token.
        names = [backbone.name for backbone in config.backbones]
        self._reads_text = (
            names.index(settings.semantics.model) if text_width and settings.semantics.model in names else None
        )
        token_width = text_width if self._reads_text is None and settings.experts.enabled else 0
        self.adapter = Adapter(self.backbone, settings.experts, token_width) if settings.experts.enabled else None
        self.text = Rows(token_width if self._reads_text is None else text_width, learned=False)
        self.symmetry = Symmetry()

        self._own = 2 * self.backbone.width
        width = 2 * sum(backbone.width for backbone in backbones)
        self.top = ExpertLayer(self._own, settings.experts, settings.experts.count)
        self.projectors = ProjectorHead(self._own, settings.projector, settings.incremental.alpha, residual=True)
        self.memory = MomentMemory(width, extra=self.text.rows.shape[1])
        self.head: CalibratedHead | Rows = Rows(width, learned=False)
        if settings.head == "calibrated":
            # A token's cosines with text are far wider apart than a vision-language model's, and less to be trusted.
            prior, unit = (0.0, 0.4) if self._reads_text is None else (4.0, 4.0)
            self.head = CalibratedHead(width, *(settings.semantics.logit_weight * value for value in (prior, unit)))

    def encoders(self) -> list[Encoder]:
        views = self.symmetry.views(self.settings.views)
        encoders = [Encoder(self.backbone, self.config.backbone.crop, self.adapter, views)]
        if self.companion and self.settings.companion:
            encoders.append(Encoder(self.companion, self.settings.companion.crop, None, views))
        return encoders

    def expand(self, session: int, new_classes: int) -> None:
        if self.adapter:
            self.adapter.requires_grad_(session == 0)
        self.top.expand(session, self.settings.incremental.growth)
        self.projectors.expand(session, new_classes)
        self.memory.grow(new_classes)
        self.text.grow(new_classes)

    def learn(self, batch: TrainingBatch, engine: Engine) -> None:
        labels = batch.labels.to(engine.device.where)
        if batch.session:
            self._describe(batch)
            self.remember(self.embed(batch.images, engine), labels, batch.new, engine)
            return
        # Rows are sorted by content hash within a class, so its first ones are a random choice.
        rank, sizes = rank_in_class(batch.labels), torch.bincount(batch.labels)[batch.labels]
        probes = (rank < max(2, _PROBE_IMAGES // len(batch.classes))).nonzero()[:, 0]
        frozen = Encoder(self.backbone, self.config.backbone.crop)
        self.symmetry.measure(self.config.imagery.overhead, frozen, batch.images, probes, engine)
        self._describe(batch)
        first = _visual([frozen], engine.embed(frozen, batch.images, probes))
        self.projectors.classifier.put(
            slice(None), F.normalize(class_sums(first, labels[probes], len(self.text)), dim=1)
        )
        # The experts never see the images on which the head is calibrated. The memory does.
        unseen = rank < (_HELD_OUT * sizes).floor().clamp(max=KEPT) if self.adapter else rank >= 0
        if self.adapter:
            symmetries = {
                "turns": self.symmetry.overhead,
                "flip": self.symmetry.mirrors and self.settings.augmentation.flip,
            }
            augmentation = self.settings.augmentation.model_copy(update=symmetries)
            spec = batch.training_spec(
                self.config.backbone.size, self.settings.schedule, augmentation, (~unseen).nonzero()[:, 0]
            )
            engine.train(Objective(self, self.base_loss), spec)
        rows = (rank < self.settings.memory_images).nonzero()[:, 0]
        self.memory.add(
            self._vectors(self.embed(batch.images, engine, rows)), labels[rows], unseen[rows].to(labels.device)
        )
        self._fit_head(tune=False)
        if not self.adapter:
            self._replay(engine, self.settings.schedule)

    def remember(self, features: Tensor, labels: Tensor, new: slice, engine: Engine) -> None:
        """An incremental session, from its images' features on."""
        self.memory.add(self._vectors(features), labels)
        self._fit_head(tune=self.settings.incremental.calibrate)
        with torch.no_grad():
            means = self.memory.moments().means[new]
            self.projectors.classifier.put(new, self.projectors.project(self._through_top(means)))
        self._replay(engine, self.settings.incremental.schedule)

    def classify(self, features: Tensor) -> Tensor:
        vectors = self._vectors(features)
        visual, semantic = vectors[:, : self.memory.width], vectors[:, self.memory.width :]
        if isinstance(self.head, Rows):
            return visual @ self.head.rows.T
        scores = self.head(visual, text_score(self.text, semantic))
        if not self.projectors.has_dynamic:
            return scores
        projected = self.projectors(self._through_top(visual)) * self.head.lifts
        return scores.lerp(projected, self.settings.incremental.projector_weight)

    def base_loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """SDC's Eq. 3 through the top experts and the static projector, plus DEM-ViT's Eq. 14 on the token."""
        encoder, semantics = self.encoders()[0], self.settings.semantics
        features = encoder.features(images)
        with torch.autocast(images.device.type, enabled=False):
            scores = self.projectors(self._through_top(_visual([encoder], features)))
            loss = F.cross_entropy(self.projectors.logit_scale * scores, targets, reduction="none")
            if not encoder.widths[1]:
                return loss
            semantic = encoder.split(features).semantic
            return loss + semantics.loss_weight * alignment_loss(
                semantic, targets @ self.text.rows, semantics.temperature
            )

    def _describe(self, batch: TrainingBatch) -> None:
        if self.text.rows.shape[1] and len(named := batch.named):
            names = [batch.classes[index] for index in named]
            self.text.put(
                named, text_prototypes(self.settings.semantics, names, batch.descriptions, self.symmetry.overhead)
            )

    def _vectors(self, features: Tensor) -> Tensor:
        """What the memory holds of an image: its visual vector, then the one that is compared with text."""
        encoders = self.encoders()
        own = features.split([sum(encoder.widths) for encoder in encoders], 1)
        reader = encoders[self._reads_text or 0].split(own[self._reads_text or 0])
        return torch.cat(
            [_visual(encoders, features), reader.semantic if self._reads_text is None else reader.pooled], 1
        )

    def _through_top(self, visual: Tensor) -> Tensor:
        x = F.normalize(visual[:, : self._own], dim=1) * self._own**0.5  # unit variance, as layers are made for
        return x + self.top(x[:, None], x)[:, 0]

    def _fit_head(self, tune: bool) -> None:
        if isinstance(self.head, CalibratedHead):
            self.head.fit(self.memory, self.text, self.confidence, tune)
            return
        weights = partial(ridge_weights, penalty=RidgeConfig().penalty)
        self.head.assign("rows", weights(self.memory.moments()))
        self.confidence.fit(*cross_validated(self.memory, weights))

    def _replay(self, engine: Engine, schedule: Schedule) -> None:
        """SDC's Eq. 6 with every class equally likely: half on kept vectors, half on draws around the class means."""
        memory, own = self.memory, self._own
        moments = memory.moments()
        covariance = moments.covariance[:own, :own]
        spread = covariance_factor(covariance, variance_floor(covariance, 1e-2))
        chances, half = (1 / torch.bincount(memory.owners)[memory.owners]).cpu(), schedule.batch_size // 2

        def loss() -> Tensor:
            rows = torch.multinomial(chances, 2 * half, replacement=True).to(spread.device)
            labels = memory.owners[rows]
            drawn = moments.means[labels[half:], :own] + torch.randn(half, own).to(spread) @ spread.T
            scores = self.projectors(self._through_top(torch.cat([memory.kept[rows[:half], :own], drawn])))
            return F.cross_entropy(self.projectors.logit_scale * scores, labels)

        engine.fit(torch.nn.ModuleList([self.top, self.projectors]), loss, schedule)


def _visual(encoders: Sequence[Encoder], features: Tensor) -> Tensor:
    """A unit vector in which each encoder's pooled and middle features weigh alike."""
    parts = []
    for encoder, own in zip(encoders, features.split([sum(encoder.widths) for encoder in encoders], 1), strict=True):
        encoded = encoder.split(own)
        parts += [F.normalize(encoded.pooled, dim=1), F.normalize(encoded.middle, dim=1)]
    return torch.cat(parts, 1) / len(parts) ** 0.5
