"""The second score of `dem_sdc`: growing top experts (DEE) under SDC's two projectors, trained on the memory."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fscil.config.methods import DemSdcIncremental, Schedule
from fscil.engine import Engine
from fscil.engine.optimise import step_count
from fscil.heads.confidence import HeldOutScores
from fscil.heads.discriminant import covariance_factor, variance_floor
from fscil.heads.folds import held_out
from fscil.heads.memory import MomentMemory
from fscil.layers.experts import ExpertLayer
from fscil.layers.projector import ProjectorHead

_CLASSES_PER_SESSION = 5  # growth counts this many later classes as one of DEM-ViT's sessions
_WEIGHTS = (0.1, 0.25, 0.5)
_CLEAR = 2.33  # the evidence, in standard errors, on which a blend is served


def through_top(top: ExpertLayer, visual: Tensor) -> Tensor:
    """Pass the adapted backbone's columns of (n, width) vectors through the top experts."""
    width = top.router.shape[1]
    x = F.normalize(visual[:, :width], dim=1) * width**0.5  # unit variance, as layers are made for
    return x + top(x[:, None], x)[:, 0]


class ProjectedScorer:
    """Trains copies of the base session's `top` and `projectors`. `latest` holds the copies that were trained last."""

    def __init__(
        self,
        top: ExpertLayer,
        projectors: ProjectorHead,
        memory: MomentMemory,
        settings: DemSdcIncremental,
        later_classes: int,
        engine: Engine,
    ) -> None:
        self._start, self._memory, self._settings, self._engine = (top, projectors), memory, settings, engine
        growth = settings.growth
        due = math.ceil(later_classes / (_CLASSES_PER_SESSION * growth.interval)) if growth.enabled else 0
        self._new_experts = max(0, min(due, growth.max_experts - top.count)) if growth.max_experts else due
        self.latest: tuple[ExpertLayer, ProjectorHead] | None = None

    def cross_validate(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Train without each fold in turn. Yields the fold's cosines, and the images per class that were trained on."""
        for fold in held_out(self._memory):
            top, projectors = self.train(without=fold)
            with torch.no_grad():
                cosines = projectors(through_top(top, self._memory.kept[fold]))
            yield cosines, self._memory.counts_without(fold)

    def train(self, without: Tensor | None = None) -> tuple[ExpertLayer, ProjectorHead]:
        """SDC's Eq. 6 with every class equally likely: half on kept vectors, half on draws around the class means."""
        memory, (top, projectors) = self._memory, deepcopy(self._start)
        without = torch.zeros_like(memory.unseen) if without is None else without
        moments, width = memory.moments_without(without), top.router.shape[1]
        kept, owners, means = memory.kept[~without, :width], memory.owners[~without], moments.means[:, :width]
        covariance = moments.covariance[:width, :width]
        spread = covariance_factor(covariance, variance_floor(covariance, 1e-2))
        chances, half = (1 / torch.bincount(owners)[owners]).cpu(), self._settings.schedule.batch_size // 2

        def loss() -> Tensor:
            rows = torch.multinomial(chances, 2 * half, replacement=True).to(spread.device)
            labels = owners[rows]
            drawn = means[labels[half:]] + torch.randn(half, width).to(spread) @ spread.T
            cosines = projectors(through_top(top, torch.cat([kept[rows[:half]], drawn])))
            return F.cross_entropy(projectors.logit_scale * cosines, labels)

        torch.manual_seed(self._engine.seed)
        projectors.expand(1, 0)
        with torch.no_grad():
            projectors.classifier.assign("rows", projectors.project(through_top(top, means)))
        # One stage for each new expert: two that were added at once would start equal, and stay so.
        stages = max(1, self._new_experts)
        growth = self._settings.growth.model_copy(update={"enabled": self._new_experts > 0})
        for _ in range(stages):
            top.expand(1, growth)
            self._engine.fit(nn.ModuleList([top, projectors]), loss, _share_of(self._settings.schedule, stages))
        self.latest = top, projectors
        return self.latest


def choose_weight(head: HeldOutScores, folds: Iterable[Tensor], fixed: float | None) -> tuple[float, HeldOutScores]:
    """The projectors' share of the score, and the held-out scores of that blend.

    `folds` yields the projectors' scores of the same images as `head`, at the cost of a training each. Unless the share
    is `fixed`, it is above 0 only if a blend is clearly better. The search ends once the folds so far fall behind the
    pace that this needs: evidence grows with the square root of the images.
    """
    projected, weight = head.scores[:0], fixed or 0.0
    for fold in folds:
        projected = torch.cat([projected, fold])
        if fixed is None:
            evidence, weight = _best_blend(head, projected)
            if evidence < _CLEAR * (len(projected) / len(head.labels)) ** 0.5:
                return 0.0, head
    return weight, HeldOutScores(head.scores.lerp(projected, weight), head.labels)


def _best_blend(head: HeldOutScores, projected: Tensor) -> tuple[float, float]:
    """The strongest evidence for any weight, and that weight, on the images that `projected` has scored so far.

    The evidence is McNemar's statistic: the answers that the blend mends less those that it spoils, in standard errors.
    """
    scores, labels = head.scores[: len(projected)], head.labels[: len(projected)]

    def evidence(weight: float) -> float:
        change = (scores.lerp(projected, weight).argmax(1) == labels).int() - (scores.argmax(1) == labels).int()
        return float(change.sum() / change.abs().sum().clamp(min=1).sqrt())

    best = max(_WEIGHTS, key=evidence)
    return evidence(best), best


def _share_of(schedule: Schedule, stages: int) -> Schedule:
    steps = math.ceil(step_count(schedule, 1) / stages)
    return schedule.model_copy(update={"epochs": steps, "min_steps": 0})
