"""Closed-form classifiers over a `MomentMemory`, and cross-validation on its kept vectors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.models.memory import MomentMemory, Moments, rank_in_class

_FOLDS = 5
_MAX_PROBES = 2000  # so that a session's time grows with the number of classes, not with its square


def mean_weights(moments: Moments) -> Tensor:
    return F.normalize(moments.means, dim=1)


def ridge_weights(moments: Moments, penalty: float) -> Tensor:
    """(classes, width): regression to one-hot labels in which each class weighs 1/C whatever its size."""
    means = moments.means.double()
    gram = moments.covariance.double() + means.T @ means / len(means)
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, means.T / len(means)).T.float().contiguous()


def covariance_factor(moments: Moments, shrinkage: float) -> Tensor:
    """The Cholesky factor of the within-class covariance, plus `shrinkage` times its mean variance."""
    covariance = moments.covariance.clone()
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + 1e-8)
    return torch.linalg.cholesky(covariance)


def whitened(features: Tensor, centre: Tensor, factor: Tensor) -> Tensor:
    """Unit vectors, in the space where classes are round."""
    return F.normalize(torch.linalg.solve_triangular(factor.T, features - centre, upper=True, left=False), dim=1)


class Fold(NamedTuple):
    """Kept vectors, their classes, and the memory's moments without them."""

    probes: Tensor
    labels: Tensor
    moments: Moments


def folds(memory: MomentMemory) -> Iterator[Fold]:
    """Hold out each kept vector once, if its class has another image and the encoder never trained on it."""
    owners = memory.owners
    usable = memory.unseen & (torch.bincount(owners)[owners] > 1)
    usable &= owners % (int(usable.sum()) // _MAX_PROBES + 1) == 0
    assigned = rank_in_class(owners) % _FOLDS
    for fold in range(_FOLDS):
        held = usable & (assigned == fold)
        if held.any():
            yield Fold(memory.kept[held], owners[held], memory.moments(without=held))


def cross_validated(memory: MomentMemory, weights: Callable[[Moments], Tensor]) -> tuple[Tensor, Tensor]:
    """Held-out scores and labels of a linear classifier."""
    scores, labels = [memory.kept.new_zeros(0, memory.classes)], [memory.owners[:0]]
    for fold in folds(memory):
        scores.append(fold.probes[:, : memory.width] @ weights(fold.moments).T)
        labels.append(fold.labels)
    return torch.cat(scores), torch.cat(labels)
