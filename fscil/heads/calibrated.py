"""A cosine classifier in whitened space that tunes itself on the stream's own memory.

    score = cos(whitened image, whitened class mean) · √(1 + boost / images of the class) + text_weight · text score

Noise in a mean of few images shortens its cosine with every image of the class; the root makes up for that, and so
sets the balance between base and few-shot classes. The result depends on the memory alone, not on the sessions' order.
"""

import torch
from torch import Tensor

from fscil.heads.confidence import HeldOutScores, balanced_loss
from fscil.heads.discriminant import covariance_factor, variance_floor, whitened
from fscil.heads.folds import held_out, whitened_cosines
from fscil.heads.memory import MomentMemory
from fscil.layers.growing import Growing, Rows

_SHRINKAGES = (0.3, 1.0, 3.0, 10.0)
_SHRINKAGE, _BOOST = 1.0, 2.0  # used as they are until few-shot classes have images to hold out
_PRIOR_IMAGES = 1.0  # how many held-out images a step of one unit from those values must be worth


class CalibratedHead(Growing):
    """`text_prior` is the text weight to start from, and `text_unit` how far it may easily move."""

    centre: Tensor
    whitener: Tensor
    directions: Tensor
    chosen: Tensor

    def __init__(self, width: int, text_prior: float, text_unit: float) -> None:
        super().__init__()
        self._text_prior, self._text_unit = text_prior, text_unit
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("whitener", torch.zeros(width, width))
        self.register_buffer("directions", torch.zeros(0, width))
        self.register_buffer("chosen", torch.zeros(3))  # shrinkage, boost, text weight

    def forward(self, visual: Tensor, text_scores: Tensor) -> Tensor:
        return self._unit(visual) @ self.directions.T + self.chosen[2] * text_scores

    @property
    def lifts(self) -> Tensor:
        """Per-class factor √(1 + boost / images). It raises the scores of classes with few images."""
        return self.directions.norm(dim=1)

    def lifts_for(self, counts: Tensor) -> Tensor:
        """The same factor, for classes with these numbers of images."""
        return _lift(self.chosen[1], counts)

    def fit(self, memory: MomentMemory, text: Rows, tune: bool) -> HeldOutScores:
        """Fit the head, after tuning its three settings if asked. Returns the scores of each fold in turn."""
        moments = memory.moments
        chosen = (_SHRINKAGE, _BOOST, self._text_prior)
        scores, labels = memory.kept.new_zeros(0, memory.classes), memory.owners[:0]
        if held := held_out(memory):
            labels = torch.cat([memory.owners[mask] for mask in held])
            counts = torch.cat([memory.counts_without(mask).expand(int(mask.sum()), -1) for mask in held])
            text_scores = text_score(text, torch.cat([memory.kept[mask, memory.width :] for mask in held]))
            # Large classes alone say nothing about a balance with few-shot ones.
            tune = tune and bool((memory.rest_counts[labels] == 0).any())
            shrinkages = _SHRINKAGES if tune else (_SHRINKAGE,)
            floors = [variance_floor(moments.covariance, shrinkage) for shrinkage in shrinkages]
            trials = [
                (*self._tune(cosines, counts, text_scores, labels, tune), shrinkage)
                for cosines, shrinkage in zip(whitened_cosines(memory, floors), shrinkages, strict=True)
            ]
            _, boost, text_weight, scores, shrinkage = min(trials, key=lambda trial: trial[0])
            chosen = (shrinkage, boost, text_weight)
        factor = covariance_factor(moments.covariance, variance_floor(moments.covariance, chosen[0]))
        self.chosen.copy_(torch.tensor(chosen))
        self.centre.copy_(moments.means.mean(0))
        self.whitener.copy_(whitened(torch.eye(len(factor), device=factor.device), factor))
        self.assign("directions", self._unit(moments.means) * self.lifts_for(moments.counts)[:, None])
        return HeldOutScores(scores, labels)

    def _unit(self, visual: Tensor) -> Tensor:
        return torch.nn.functional.normalize((visual - self.centre) @ self.whitener, dim=1)

    def _tune(
        self, cosines: Tensor, counts: Tensor, text_scores: Tensor, labels: Tensor, tune: bool
    ) -> tuple[float, float, float, Tensor]:
        """The penalised loss, the boost, the text weight and the scores at the best of the latter two."""
        steps = cosines.new_zeros(3, requires_grad=True)  # logit scale, boost, text weight

        def settings() -> tuple[Tensor, Tensor]:
            return _BOOST * steps[1].exp(), (self._text_prior + self._text_unit * steps[2]).clamp(min=0)

        def scores() -> Tensor:
            boost, text_weight = settings()
            return cosines * _lift(boost, counts) + text_weight * text_scores

        def loss() -> Tensor:
            steps.grad = None
            value = balanced_loss(16 * steps[0].exp() * scores(), labels)
            value = value + _PRIOR_IMAGES / len(labels) * steps.square().sum()
            value.backward()
            return value

        if tune:
            torch.optim.LBFGS([steps], max_iter=15, tolerance_change=1e-5, line_search_fn="strong_wolfe").step(loss)
        value = loss().item()
        with torch.no_grad():
            boost, text_weight = settings()
            return value, float(boost), float(text_weight), scores()


def text_score(text: Rows, semantic: Tensor) -> Tensor:
    """Cosines with the text prototypes, less each image's mean; all zero without a text encoder."""
    cosines = text.cosine(semantic)
    return cosines - cosines.mean(1, keepdim=True)


def _lift(boost: float | Tensor, counts: Tensor) -> Tensor:
    return (1 + boost / counts).sqrt()
