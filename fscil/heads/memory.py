"""What is remembered of each class in place of its images."""

from typing import NamedTuple

import torch
from torch import Tensor

from fscil.layers.growing import Growing

KEPT = 10


def class_sums(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    return values.new_zeros(classes, *values.shape[1:]).index_add_(0, labels, values)


class PrototypeMemory(Growing):
    """One mean feature per class (SDC Eq. 5)."""

    means: Tensor
    counts: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(0, width))
        self.register_buffer("counts", torch.zeros(0))

    def grow(self, classes: int) -> None:
        self.append("means", torch.zeros(classes, self.means.shape[1]))
        self.append("counts", torch.zeros(classes))

    def add(self, features: Tensor, labels: Tensor) -> None:
        self.counts += torch.bincount(labels, minlength=len(self.counts))
        shift = class_sums(features - self.means[labels], labels, len(self.counts))
        self.means += shift / self.counts.clamp(min=1)[:, None]


class Moments(NamedTuple):
    """`covariance` is the mean over classes of each class's own, so a 5-shot class weighs as much as any."""

    counts: Tensor
    means: Tensor
    covariance: Tensor


class MomentMemory(Growing):
    """Each class's first `KEPT` feature vectors, and first and second moments of the rest.

    The kept vectors make few-shot classes exact however their images arrive, and can be held out to calibrate. They
    may be wider than `width`: the extra columns are kept but have no moments.
    """

    kept: Tensor
    owners: Tensor
    unseen: Tensor
    scatter: Tensor

    def __init__(self, width: int, extra: int = 0) -> None:
        super().__init__()
        self.width = width
        self.rest = PrototypeMemory(width)
        self.register_buffer("kept", torch.zeros(0, width + extra))
        self.register_buffer("owners", torch.zeros(0, dtype=torch.long))
        self.register_buffer("unseen", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("scatter", torch.zeros(width, width))  # Σ over classes of the rest's scatter / count

    @property
    def classes(self) -> int:
        return len(self.rest.counts)

    def grow(self, classes: int) -> None:
        self.rest.grow(classes)

    def add(self, features: Tensor, labels: Tensor, unseen: Tensor | None = None) -> None:
        """`unseen` marks the images that the encoder was not trained on; by default, all."""
        keep = (rank_in_class(torch.cat([self.owners, labels])) < KEPT)[len(self.owners) :]
        self.append("kept", features[keep])
        self.append("owners", labels[keep])
        self.append("unseen", (keep if unseen is None else unseen)[keep])
        features, labels = features[~keep, : self.width], labels[~keep]
        if not len(labels):
            return
        old_counts, old_means = self.rest.counts.clone(), self.rest.means.clone()
        self.rest.add(features, labels)
        totals = self.rest.counts + KEPT
        # A class that grows must weigh its old scatter less. That share is not stored apart, so it is taken to be
        # like the other classes'. This is the only approximation in the memory.
        shares = (old_counts - 1).clamp(min=0) / (old_counts + KEPT)
        if shares.any():
            self.scatter *= (shares * (old_counts + KEPT) / totals).sum() / shares.sum()
        self.scatter += _scatter(features - self.rest.means[labels], 1 / totals[labels])
        self.scatter += _scatter(old_means - self.rest.means, old_counts / totals)

    def counts(self, without: Tensor) -> Tensor:
        """Images per class, less the kept vectors marked in `without`."""
        return self.rest.counts + torch.bincount(self.owners[~without], minlength=self.classes)

    def moments(self, without: Tensor | None = None) -> Moments:
        """Of everything remembered, less the kept vectors marked in `without`."""
        without = torch.zeros_like(self.unseen) if without is None else without
        kept, owners, rest = self.kept[~without, : self.width], self.owners[~without], self.rest
        counts = self.counts(without)
        divisor = counts.clamp(min=1)
        means = (rest.counts[:, None] * rest.means + class_sums(kept, owners, self.classes)) / divisor[:, None]
        large = rest.counts > 0
        scatter = self.scatter + _scatter(kept - means[owners], 1 / divisor[owners])
        scatter += _scatter((rest.means - means)[large], (rest.counts / divisor)[large])
        return Moments(counts, means, scatter / self.classes)


def rank_in_class(labels: Tensor) -> Tensor:
    """How many earlier entries have the same label."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def _scatter(deviations: Tensor, weights: Tensor) -> Tensor:
    return (deviations * weights[:, None]).T @ deviations
