"""Answer the held-out images, and measure the answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil import metrics
from fscil.catalogue.contents import Catalogue
from fscil.errors import Diverged
from fscil.methods import Method
from fscil.records import Forgetting, Table
from fscil.session.stages import base_classes_of


@torch.no_grad()
def evaluate(
    method: Method, features: Tensor, numbers: Sequence[int], catalogue: Catalogue, earlier_answers: list[Any]
) -> tuple[Table, dict[str, Any]]:
    """The model's `answers`, and the accuracy fields of its `Metrics`, from the features of `catalogue.held_out`."""
    probabilities = method.answer(features).probabilities.cpu()
    if not probabilities.isfinite().all():
        raise Diverged("The model's scores are not finite. Lower the learning rate.")
    confidence, rows = probabilities.max(1)
    answers = [
        (image.id, image.number, numbers[row]) for image, row in zip(catalogue.held_out, rows.tolist(), strict=True)
    ]

    labels = np.array([label for _, label, _ in answers])
    right = np.array([label == predicted for _, label, predicted in answers])
    is_base = np.isin(labels, list(base_classes_of(catalogue)))
    base, novel = metrics.percent(right[is_base]), metrics.percent(right[~is_base])
    images, hits = np.bincount(labels), np.bincount(labels, right)
    return Table(rows=tuple(answers)), {
        "accuracy": metrics.percent(right),
        "base_accuracy": base,
        "novel_accuracy": novel,
        "harmonic_mean": metrics.harmonic_mean(base, novel),
        "calibration_error": metrics.calibration_error(confidence.numpy(), right),
        "per_class": {catalogue.names[n]: round(100 * hits[n] / images[n], 2) for n in images.nonzero()[0].tolist()},
        "forgetting": _forgetting(earlier_answers, answers, catalogue),
    }


def _forgetting(before: list[Any], after: list[Any], catalogue: Catalogue) -> Forgetting | None:
    """Compare the answers on the images that both versions held out, and whose label was not corrected in between."""
    was_right = {(id_, catalogue.classes.resolve(label)): label == predicted for id_, label, predicted in before}
    pairs = [
        (was_right[id_, label], label == predicted) for id_, label, predicted in after if (id_, label) in was_right
    ]
    return metrics.forgetting(*np.array(pairs, bool).reshape(-1, 2).T)
