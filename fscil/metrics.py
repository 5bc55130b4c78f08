"""The field's measures. Accuracies are in percent."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fscil.records import Forgetting, Metrics

Flags = NDArray[np.bool_]

_Z_95 = 1.645  # one-sided


def percent(right: Flags) -> float | None:
    return 100 * float(right.mean()) if right.size else None


def harmonic_mean(base: float | None, novel: float | None) -> float | None:
    """DEM-ViT Eq. 18."""
    if base is None or novel is None:
        return None
    return 2 * base * novel / (base + novel) if base + novel else 0.0


def mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def summary(sessions: Sequence[Metrics]) -> dict[str, Any]:
    """The columns of the papers' tables. aHM and novel accuracy are over the incremental sessions."""
    first, last = sessions[0].accuracy, sessions[-1].accuracy
    return {
        "average_accuracy": mean(session.accuracy for session in sessions),
        "last_accuracy": last,
        "performance_drop": None if first is None or last is None else first - last,
        "average_harmonic_mean": mean(session.harmonic_mean for session in sessions),
        "average_novel_accuracy": mean(session.novel_accuracy for session in sessions),
    }


def calibration_error(confidence: NDArray[Any], right: Flags, bins: int = 15) -> float | None:
    """Expected calibration error over bins of equal width."""
    if not right.size:
        return None
    binned = np.minimum((confidence * bins).astype(int), bins - 1)
    return 100 * float(np.abs(np.bincount(binned, right - confidence)).sum() / right.size)


def forgetting(before: Flags, after: Flags) -> Forgetting | None:
    """A paired comparison on the same images, with the margin that sampling noise could explain."""
    if not before.size:
        return None
    change = before.astype(float) - after
    return Forgetting(
        images=before.size,
        loss=100 * change.mean(),
        margin=100 * _Z_95 * change.std() / before.size**0.5,
        turned_wrong=percent(~after[before]) or 0.0,
    )
