"""Divide a catalogue into the calls in which a method learns it.

A method that refits has one stage. One that replays has the base batch and then a stage for each later batch, with
every image under the label that it has today. Two catalogues with equal stages give equal models.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fscil.backbones.text import TextEncoder
from fscil.catalogue.contents import Catalogue
from fscil.catalogue.images import Images
from fscil.errors import BadInput
from fscil.methods import TrainingBatch
from fscil.records import Imagery
from fscil.store.blobs import Blobs


class Stage(NamedTuple):
    """Image ids with their class numbers, and the classes that first appear here, with their text if it is read."""

    labels: dict[str, int]
    new_classes: dict[int, tuple[str, str | None] | None]


def stages_of(catalogue: Catalogue, replays: bool, reads_text: bool) -> list[Stage]:
    groups: dict[int, dict[str, int]] = defaultdict(dict)
    for image in catalogue.training:
        is_later = replays and catalogue.base and image.id not in catalogue.base
        groups[image.version if is_later else 0][image.id] = image.number
    if 0 not in groups:
        raise BadInput("That would leave no image of the base batch, which this stream's method builds on.")
    base_classes, known, stages = base_classes_of(catalogue), set[int](), []
    for _, labels in sorted(groups.items()):
        new = sorted(set(labels.values()) - known, key=lambda number: (number not in base_classes, number))
        texts = {n: (catalogue.names[n], catalogue.descriptions.get(n)) if reads_text else None for n in new}
        stages.append(Stage(labels, texts))
        known.update(new)
    return stages


def base_classes_of(catalogue: Catalogue) -> set[int]:
    """The classes that are learned from an image of the base batch."""
    return {image.number for image in catalogue.training if not catalogue.base or image.id in catalogue.base}


def later_sessions(catalogue: Catalogue) -> int:
    """How many batches after the base still contribute a training image."""
    return len({image.version for image in catalogue.training if catalogue.base and image.id not in catalogue.base})


class BatchMaker(NamedTuple):
    catalogue: Catalogue
    blobs: Blobs
    imagery: Imagery
    text: TextEncoder | None

    def batch(self, session: int, stage: Stage, numbers: Sequence[int]) -> TrainingBatch:
        """`numbers` has the class of each output row, the stage's new classes last."""
        catalogue, ids = self.catalogue, list(stage.labels)
        rows = {number: row for row, number in enumerate(numbers)}
        return TrainingBatch(
            session=session,
            images=Images.of(self.blobs, (catalogue.images[id_] for id_ in ids), self.imagery),
            labels=torch.tensor([rows[number] for number in stage.labels.values()]),
            classes=[catalogue.names[number] for number in numbers],
            new_classes=len(stage.new_classes),
            descriptions={catalogue.names[number]: text for number, text in catalogue.descriptions.items()},
            base_rows=torch.tensor([catalogue.base[id_].row if id_ in catalogue.base else -1 for id_ in ids]),
            trained=torch.tensor([catalogue.is_trained_on(id_) for id_ in ids]),
            text=self.text,
        )
