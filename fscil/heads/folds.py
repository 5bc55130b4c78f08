"""Cross-validation on a `MomentMemory`'s kept vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.heads.confidence import HeldOutScores
from fscil.heads.discriminant import covariance_factor, whitened
from fscil.heads.memory import MomentMemory, Moments, rank_in_class

_FOLDS = 5
_MAX_PROBES = 2000  # or one per class; else a session's time would grow with the square of the number of classes


class Fold(NamedTuple):
    """Kept vectors, their classes, and the memory's moments without them."""

    probes: Tensor
    labels: Tensor
    moments: Moments


def held_out(memory: MomentMemory) -> list[Tensor]:
    """A mask of the kept vectors for each fold.

    A vector can be held out if its class has another image, and the encoder was not trained on it.
    """
    owners, ranks = memory.owners, rank_in_class(memory.owners)
    usable = memory.unseen & (torch.bincount(owners)[owners] > 1)
    if usable.sum() > _MAX_PROBES:
        usable &= ranks < max(1, _MAX_PROBES // memory.classes)
    return [held for fold in range(_FOLDS) if (held := usable & (ranks % _FOLDS == fold)).any()]


def folds(memory: MomentMemory) -> Iterator[Fold]:
    for held in held_out(memory):
        yield Fold(memory.kept[held, : memory.width], memory.owners[held], memory.moments_without(held))


def cross_validated(memory: MomentMemory, weights: Callable[[Moments], Tensor]) -> HeldOutScores:
    """Score each fold with the linear classifier that `weights` fits on the other folds."""
    scores, labels = [memory.kept.new_zeros(0, memory.classes)], [memory.owners[:0]]
    for fold in folds(memory):
        scores.append(fold.probes @ weights(fold.moments).T)
        labels.append(fold.labels)
    return HeldOutScores(torch.cat(scores), torch.cat(labels))


def whitened_cosines(memory: MomentMemory, floors: Sequence[float]) -> list[Tensor]:
    """For each variance floor, the held-out vectors' cosines with the class means, in whitened space."""
    if 2 * (len(memory.kept) + memory.classes) < memory.width:
        return [_cosines(folds(_condensed(memory, floor)), 0) for floor in floors]
    shared = list(folds(memory))
    return [_cosines(shared, floor) for floor in floors]


def _cosines(folds: Iterable[Fold], floor: float) -> Tensor:
    cosines = []
    for probes, _, moments in folds:
        deviations = torch.cat([probes, moments.means]) - moments.means.mean(0)
        unit = F.normalize(whitened(deviations, covariance_factor(moments.covariance, floor)), dim=1)
        cosines.append(unit[: len(probes)] @ unit[len(probes) :].T)
    return torch.cat(cosines)


def _condensed(memory: MomentMemory, floor: float) -> MomentMemory:
    """A narrow memory with the same whitened cosines, and the floor built in.

    Folds differ only within the span of the stored vectors. Once the scatter that they share is whitened away, that
    span is all that matters, so the wide matrix is factored once instead of once per fold.
    """
    vectors = torch.cat([memory.kept[:, : memory.width], memory.rest_means])
    factor = covariance_factor(memory.scatter / memory.classes, floor)
    coordinates = torch.linalg.qr(whitened(vectors - vectors.mean(0), factor).T, mode="r").R.T
    kept, means = coordinates.split([len(memory.kept), memory.classes])
    scatter = memory.classes * torch.eye(len(vectors), device=vectors.device)
    return replace(memory, kept=kept, rest_means=means, scatter=scatter)
