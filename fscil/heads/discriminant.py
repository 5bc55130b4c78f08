"""Closed-form classifiers over a `MomentMemory`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fscil.heads.memory import Moments


def mean_weights(moments: Moments) -> Tensor:
    return F.normalize(moments.means, dim=1)


def ridge_weights(moments: Moments, penalty: float) -> Tensor:
    """(classes, width): regression to one-hot labels in which each class weighs 1/C whatever its size."""
    means = moments.means.double()
    gram = moments.covariance.double() + means.T @ means / len(means)
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, means.T / len(means)).T.float().contiguous()


def variance_floor(covariance: Tensor, shrinkage: float) -> float:
    """What to add to each variance: `shrinkage` times the mean one."""
    return shrinkage * float(covariance.diagonal().mean()) + 1e-8


def covariance_factor(covariance: Tensor, floor: float) -> Tensor:
    """The Cholesky factor of `covariance` with `floor` added to each variance."""
    floored = covariance.clone()
    floored.diagonal().add_(floor)
    return torch.linalg.cholesky(floored)


def whitened(deviations: Tensor, factor: Tensor) -> Tensor:
    """Whiten rows with the Cholesky factor of the within-class covariance."""
    return torch.linalg.solve_triangular(factor.T, deviations, upper=True, left=False)
