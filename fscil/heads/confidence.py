"""From scores to probabilities, and to the flag for images of no known class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KNOWN_FLAGGED = 0.05  # the share of known classes' images that the threshold gives up


class HeldOutScores(NamedTuple):
    """(n, classes) scores of images that played no part in the classifier that scored them, and their classes (n,)."""

    scores: Tensor
    labels: Tensor


def balanced_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy in which classes weigh alike.

    Labels are smoothed by one image's worth, so that a few images that are all right do not argue for certainty.
    """
    weights = 1 / torch.bincount(labels)[labels]
    losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=1 / (len(labels) + 2))
    return (losses * weights).sum() / weights.sum()


def _best_scale(scores: Tensor, labels: Tensor) -> float:
    """The factor that turns `scores` into the logits with the least `balanced_loss`."""
    from scipy.optimize import minimize_scalar  # here, so that predicting does not wait for it

    scores, labels = scores.cpu(), labels.cpu()
    unit = 1 / max(float(scores.std(correction=0)), 1e-12)

    def loss(power: float) -> float:
        return float(balanced_loss(scores * (unit * 2**power), labels))

    return unit * 2 ** float(minimize_scalar(loss, bounds=(-3, 5), method="bounded", options={"xatol": 5e-3}).x)


class Confidence(nn.Module):
    """`scale` turns scores into logits. An image whose best score is below `threshold` is flagged as unknown."""

    scale: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(16.0))
        self.register_buffer("threshold", torch.tensor(-1e30))

    def fit(self, scores: Tensor, labels: Tensor) -> None:
        """On (n, classes) scores, ideally held-out ones. Without any, the flag never fires."""
        if len(labels):
            self.scale.fill_(_best_scale(scores, labels))
            self.threshold.copy_(scores.amax(1).quantile(KNOWN_FLAGGED))
