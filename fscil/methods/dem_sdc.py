"""DEM-ViT's experts and SDC's projectors together, over a memory with second moments.

    image → ViT with experts ─┬→ top experts → static and dynamic projectors → cosine ─┬→ score
            (and a companion) └→ memory → calibrated head, text scores ────────────────┘

The base session trains the experts inside the ViT, which then stays fixed, so an image is embedded once in the life of
a stream. Everything above it is fitted again from the images' features in each later session. That makes the model a
function of the labelled images, whatever the order in which they came and whatever was corrected on the way.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.backbones.backbone import Backbone
from fscil.backbones.text import alignment_loss
from fscil.config import Experiment
from fscil.config.methods import DemSdcConfig, RidgeConfig
from fscil.engine import Engine
from fscil.engine.encoder import Encoder
from fscil.heads.calibrated import CalibratedHead, text_score
from fscil.heads.confidence import HeldOutScores
from fscil.heads.discriminant import ridge_weights
from fscil.heads.folds import cross_validated
from fscil.heads.memory import KEPT, MomentMemory, class_sums, rank_in_class
from fscil.layers.adapter import Adapter
from fscil.layers.experts import ExpertLayer
from fscil.layers.growing import Rows
from fscil.layers.projector import ProjectorHead
from fscil.methods.base import Method, Objective, TrainingBatch
from fscil.methods.projected import ProjectedScorer, choose_weight, through_top
from fscil.methods.symmetry import Symmetry
from fscil.store.format1 import PROJECTOR_WEIGHT

_PROBE_IMAGES = 128
_HELD_OUT = 0.2


class DemSdc(Method):
    replays = False
    fixes_encoder = True
    derived_parts = ("text", "head", "confidence", "")
    compact = {"top.": "int8", "projectors.": "int8", "head.whitener": "upper-fp16"}

    projector_weight: Tensor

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

        own_width = 2 * self.backbone.width
        self._visual_width = width = 2 * sum(backbone.width for backbone in backbones)
        self.top = ExpertLayer(own_width, settings.experts, settings.experts.count)
        self.projectors = ProjectorHead(own_width, settings.projector, settings.incremental.alpha, residual=True)
        weight = settings.incremental.projector_weight  # a model of format 1 has not stored its weight
        self.register_buffer("projector_weight", torch.tensor(PROJECTOR_WEIGHT if weight is None else float(weight)))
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
        """Only the base session calls this. `refit` grows what later sessions train."""
        self.projectors.expand(0, new_classes)

    def trains_encoder_on(self, labels: Tensor) -> Tensor:
        """All but each class's first images, on which the head is calibrated. In id order they are a random choice."""
        calibration_images = (_HELD_OUT * torch.bincount(labels)).floor().clamp(max=KEPT)
        return (rank_in_class(labels) >= calibration_images[labels]) & (self.adapter is not None)

    def learn(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores:
        probes = (rank_in_class(batch.labels) < max(2, _PROBE_IMAGES // len(batch.classes))).nonzero()[:, 0]
        frozen = Encoder(self.backbone, self.config.backbone.crop)
        self.symmetry.measure(self.config.imagery.overhead, frozen, batch.images, probes, engine)
        if self.adapter:
            self._describe(batch)
            untrained = _visual([frozen], engine.embed(frozen, batch.images, probes))
            sums = class_sums(untrained, batch.labels[probes].to(untrained.device), len(batch.classes))
            self.projectors.classifier.put(slice(None), F.normalize(sums, dim=1))
            mirrors = self.symmetry.mirrors and self.settings.augmentation.flip
            symmetries = {"turns": self.symmetry.overhead, "flip": mirrors}
            augmentation = self.settings.augmentation.model_copy(update=symmetries)
            rows = batch.trained.nonzero()[:, 0]
            spec = batch.training_spec(self.config.backbone.size, self.settings.schedule, augmentation, rows)
            engine.train(Objective(self, self.base_loss), spec)
        # These rows began as class means, which must not outlive an erased image. Later sessions make their own.
        self.projectors.classifier.assign("rows", self.projectors.classifier.rows[:0])
        return self.refit(batch, engine)

    def refit(self, batch: TrainingBatch, engine: Engine) -> HeldOutScores:
        if self.adapter and batch.session:
            self.adapter.requires_grad_(False)
        self._describe(batch)
        rows = batch.sample(self.settings.memory_images)
        vectors = self._vectors(self.embed(batch.images, engine, rows))
        labels, unseen = batch.labels[rows].to(vectors.device), ~batch.trained[rows].to(vectors.device)
        memory = MomentMemory.of(vectors, labels, unseen, self._visual_width)
        is_later = batch.base_rows < 0
        held_out = self._fit_head(memory, tune=self.settings.incremental.calibrate and bool(is_later.any()))
        self.projector_weight.zero_()
        if not is_later.any():
            return held_out
        later_classes = len(batch.classes) - len(batch.labels[~is_later].unique())
        return self._fit_projectors(memory, held_out, later_classes, engine)

    def classify(self, features: Tensor) -> Tensor:
        vectors = self._vectors(features)
        visual, semantic = vectors[:, : self._visual_width], vectors[:, self._visual_width :]
        if isinstance(self.head, Rows):
            return visual @ self.head.rows.T
        scores = self.head(visual, text_score(self.text, semantic))
        if not self.projectors.has_dynamic:
            return scores
        projected = self.projectors(through_top(self.top, visual)) * self.head.lifts
        return scores + self.projector_weight * (projected - scores)

    def base_loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """SDC's Eq. 3 through the top experts and the static projector, plus DEM-ViT's Eq. 14 on the token."""
        encoder, semantics = self.encoders()[0], self.settings.semantics
        features = encoder.features(images)
        with torch.autocast(images.device.type, enabled=False):
            scores = self.projectors(through_top(self.top, _visual([encoder], features)))
            loss = F.cross_entropy(self.projectors.logit_scale * scores, targets, reduction="none")
            if not encoder.widths[1]:
                return loss
            semantic = encoder.split(features).semantic
            return loss + semantics.loss_weight * alignment_loss(
                semantic, targets @ self.text.rows, semantics.temperature
            )

    def _describe(self, batch: TrainingBatch) -> None:
        has_text = self.text.rows.shape[1] > 0
        rows = batch.text_prototypes(self.symmetry.overhead) if has_text else torch.zeros(len(batch.classes), 0)
        self.text.assign("rows", rows)

    def _vectors(self, features: Tensor) -> Tensor:
        """What the memory holds of an image: its visual vector, then the one that is compared with text."""
        encoders = self.encoders()
        own = features.split([sum(encoder.widths) for encoder in encoders], 1)
        reader = encoders[self._reads_text or 0].split(own[self._reads_text or 0])
        return torch.cat(
            [_visual(encoders, features), reader.semantic if self._reads_text is None else reader.pooled], 1
        )

    def _fit_head(self, memory: MomentMemory, tune: bool) -> HeldOutScores:
        if isinstance(self.head, CalibratedHead):
            return self.head.fit(memory, self.text, tune)
        weights = partial(ridge_weights, penalty=RidgeConfig().penalty)
        self.head.assign("rows", weights(memory.moments))
        return cross_validated(memory, weights)

    def _fit_projectors(
        self, memory: MomentMemory, head_scores: HeldOutScores, later_classes: int, engine: Engine
    ) -> HeldOutScores:
        """Grow and train the top experts and the dynamic projector, and set their share of the score.

        Returns the held-out scores of the blend that will be served.
        """
        settings, head = self.settings.incremental, self.head
        scorer = ProjectedScorer(self.top, self.projectors, memory, settings, later_classes, engine)
        weight, blended = 0.0, head_scores
        if isinstance(head, CalibratedHead) and settings.projector_weight != 0:
            folds = (scores * head.lifts_for(counts) for scores, counts in scorer.cross_validate())
            weight, blended = choose_weight(head_scores, folds, settings.projector_weight)
        # With no share in the score, a fold's experts serve as well as ones trained once more on everything.
        self.top, self.projectors = scorer.latest if scorer.latest and not weight else scorer.train()
        self.projector_weight.fill_(weight)
        return blended


def _visual(encoders: Sequence[Encoder], features: Tensor) -> Tensor:
    """A unit vector in which each encoder's pooled and middle features weigh alike."""
    parts = []
    for encoder, own in zip(encoders, features.split([sum(encoder.widths) for encoder in encoders], 1), strict=True):
        encoded = encoder.split(own)
        parts += [F.normalize(encoded.pooled, dim=1), F.normalize(encoded.middle, dim=1)]
    return torch.cat(parts, 1) / len(parts) ** 0.5
