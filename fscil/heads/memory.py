"""Summaries of each class's feature vectors, from which classifiers are fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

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


@dataclass(frozen=True, eq=False)
class MomentMemory:
    """Each class's first `KEPT` vectors as they are, and the first and second moments of the rest.

    A kept vector can be left out of the moments, for cross-validation. `kept` may have more columns than `width`; those
    have no moments. `owners` are the kept vectors' classes, and `unseen` marks those that did not train the encoder.
    `scatter` is the sum over classes of the rest's scatter around its own mean, over the size of the whole class.
    """

    kept: Tensor
    owners: Tensor
    unseen: Tensor
    rest_counts: Tensor
    rest_means: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, unseen: Tensor, width: int | None = None) -> Self:
        """From (n, columns) features, their classes (n,), and whether each is unseen (n,). No class may be empty."""
        sizes, is_kept = torch.bincount(labels), rank_in_class(labels) < KEPT
        rest, rest_labels = features[~is_kept, :width], labels[~is_kept]
        rest_counts = torch.bincount(rest_labels, minlength=len(sizes)).float()
        rest_means = class_sums(rest, rest_labels, len(sizes)) / rest_counts.clamp(min=1)[:, None]
        scatter = _scatter(rest - rest_means[rest_labels], 1 / sizes[rest_labels])
        return cls(features[is_kept], labels[is_kept], unseen[is_kept], rest_counts, rest_means, scatter)

    @property
    def classes(self) -> int:
        return len(self.rest_counts)

    @property
    def width(self) -> int:
        return len(self.scatter)

    @cached_property
    def moments(self) -> Moments:
        return self.moments_without(torch.zeros_like(self.unseen))

    def counts_without(self, left_out: Tensor) -> Tensor:
        """Images per class, less the kept vectors that the mask `left_out` marks."""
        return self.rest_counts + torch.bincount(self.owners[~left_out], minlength=self.classes)

    def moments_without(self, left_out: Tensor) -> Moments:
        kept, owners = self.kept[~left_out, : self.width], self.owners[~left_out]
        counts = self.counts_without(left_out)
        sums = self.rest_counts[:, None] * self.rest_means + class_sums(kept, owners, self.classes)
        means = sums / counts[:, None]
        has_rest = self.rest_counts > 0
        scatter = self.scatter + _scatter(kept - means[owners], 1 / counts[owners])
        scatter += _scatter((self.rest_means - means)[has_rest], (self.rest_counts / counts)[has_rest])
        return Moments(counts, means, scatter / self.classes)


def rank_in_class(labels: Tensor) -> Tensor:
    """How many earlier entries have the same label."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def _scatter(deviations: Tensor, weights: Tensor) -> Tensor:
    return (deviations * weights[:, None]).T @ deviations
