"""Cross-validation on a `MomentMemory`'s kept vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.heads.discriminant import covariance_factor, whitened
from fscil.heads.memory import MomentMemory, Moments, rank_in_class

_FOLDS = 5
_MAX_PROBES = 2000  # so that a session's time grows with the number of classes, not with its square


class Fold(NamedTuple):
    """Kept vectors, their classes, and the memory's moments without them."""

    probes: Tensor
    labels: Tensor
    moments: Moments


def held_out(memory: MomentMemory) -> list[Tensor]:
    """Masks that hold out each kept vector once, if its class has another image and the encoder never trained on it."""
    owners = memory.owners
    usable = memory.unseen & (torch.bincount(owners)[owners] > 1)
    usable &= owners % (int(usable.sum()) // _MAX_PROBES + 1) == 0
    assigned = rank_in_class(owners) % _FOLDS
    return [held for fold in range(_FOLDS) if (held := usable & (assigned == fold)).any()]


def folds(memory: MomentMemory) -> Iterator[Fold]:
    for held in held_out(memory):
        yield Fold(memory.kept[held, : memory.width], memory.owners[held], memory.moments(without=held))


def cross_validated(memory: MomentMemory, weights: Callable[[Moments], Tensor]) -> tuple[Tensor, Tensor]:
    """Held-out scores and labels of a linear classifier."""
    scores, labels = [memory.kept.new_zeros(0, memory.classes)], [memory.owners[:0]]
    for fold in folds(memory):
        scores.append(fold.probes @ weights(fold.moments).T)
        labels.append(fold.labels)
    return torch.cat(scores), torch.cat(labels)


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
    vectors = torch.cat([memory.kept[:, : memory.width], memory.rest.means])
    factor = covariance_factor(memory.scatter / memory.classes, floor)
    coordinates = torch.linalg.qr(whitened(vectors - vectors.mean(0), factor).T, mode="r").R.T
    kept, means = coordinates.split([len(memory.kept), memory.classes])
    narrow = MomentMemory(len(vectors)).to(vectors.device)
    replaced = {"kept": kept, "rest.means": means, "scatter": memory.classes * torch.eye(len(vectors))}
    narrow.load_state_dict(memory.state_dict() | replaced)
    return narrow
