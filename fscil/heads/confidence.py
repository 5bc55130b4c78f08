"""From scores to probabilities, and to the flag for images of no known class."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KNOWN_FLAGGED = 0.05  # the share of known classes' images that the threshold gives up


def balanced_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy in which classes weigh alike. The smoothing is one image's worth, so that a few images that are
    all right do not argue for certainty."""
    weights = 1 / torch.bincount(labels)[labels]
    losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=1 / (len(labels) + 2))
    return (losses * weights).sum() / weights.sum()


class Confidence(nn.Module):
    scale: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(16.0))
        self.register_buffer("threshold", torch.tensor(-1e30))

    def fit(self, scores: Tensor, labels: Tensor, familiarity: Tensor | None = None) -> None:
        """On (n, classes) scores, ideally of images that played no part in them."""
        if not len(labels):
            return
        # The loss is convex in the scale, so a ternary search over its logarithm finds the minimum.
        unit = 1 / scores.std().clamp(min=1e-12)
        low, high = -3.0, 5.0
        for _ in range(16):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            losses = [balanced_loss(scores * unit * 2.0**power, labels) for power in (left, right)]
            low, high = (low, right) if losses[0] < losses[1] else (left, high)
        self.scale.copy_(unit * 2 ** ((low + high) / 2))
        self.threshold.copy_((scores.amax(1) if familiarity is None else familiarity).quantile(KNOWN_FLAGGED))
