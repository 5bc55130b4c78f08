"""Answer the held-out images, and measure the answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from fscil import metrics
from fscil.catalogue.tables import Images
from fscil.engine import Engine
from fscil.errors import Diverged
from fscil.methods import Method
from fscil.records import Model
from fscil.store.blobs import Blobs


@torch.no_grad()
def answer_tests(method: Method, classes: Sequence[str], tests: Sequence[Images], engine: Engine) -> pa.Table:
    """One row per image. A version's images are its parent's, in the same order, and then its own."""
    encoders = method.encoders()
    features = torch.cat([torch.cat([engine.embed(encoder, images) for encoder in encoders], 1) for images in tests])
    answer = method.answer(features)
    if not answer.probabilities.isfinite().all():
        raise Diverged("The model's scores are not finite. Lower the learning rate.")
    confidence, predicted = answer.probabilities.cpu().max(1)
    return pa.table(
        {
            "label": [label for images in tests for label in images.labels],
            "predicted": [classes[index] for index in predicted.tolist()],
            "confidence": confidence.numpy(),
            "familiarity": answer.familiarity.cpu().numpy(),
        }
    )


def measure(answers: pa.Table, base_classes: Sequence[str], parent: Model | None, blobs: Blobs) -> dict[str, Any]:
    """The accuracy fields of `Metrics`."""
    right = _right(answers)
    names, labels = np.unique(np.array(answers["label"].to_pylist()), return_inverse=True)
    is_base = np.isin(names, base_classes)[labels]
    base, novel = metrics.percent(right[is_base]), metrics.percent(right[~is_base])
    per_class = 100 * np.bincount(labels, right) / np.bincount(labels)
    before = _right(pq.ParquetFile(blobs.fetch(parent.answers)).read()) if parent and parent.answers else right[:0]
    return {
        "accuracy": metrics.percent(right),
        "base_accuracy": base,
        "novel_accuracy": novel,
        "harmonic_mean": metrics.harmonic_mean(base, novel),
        "calibration_error": metrics.calibration_error(answers["confidence"].to_numpy(), right),
        "per_class": dict(zip(names.tolist(), per_class.round(2).tolist(), strict=True)),
        "forgetting": metrics.forgetting(before, right[: len(before)]),
    }


def _right(answers: pa.Table) -> metrics.Flags:
    return answers["label"].to_numpy() == answers["predicted"].to_numpy()
