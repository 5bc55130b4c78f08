"""Check a live batch against its stream, and decide which of its images to learn and which to hold out."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fscil.catalogue.seen import read_seen
from fscil.catalogue.tables import store_images
from fscil.console import log
from fscil.datasets.splits import by_class
from fscil.errors import BadInput
from fscil.imagery.fitting import imagery_of
from fscil.records import ClassBatch, Commit, Imagery
from fscil.sources.collection import Collection, Sample, shuffled, without_repeats
from fscil.sources.files import File
from fscil.sources.names import alphabetical
from fscil.sources.source import Source
from fscil.store.blobs import Blobs


@dataclass(frozen=True)
class Intake:
    """The images that the stream does not have yet. Faults gather in `collection.faults`."""

    collection: Collection
    imagery: Imagery
    train: list[Sample]
    test: list[Sample]

    def store(self, blobs: Blobs, name: str, fingerprint: str) -> ClassBatch:
        batch = ClassBatch(
            name=name,
            fingerprint=fingerprint,
            imagery=self.imagery,
            classes=tuple(alphabetical(sample.label for sample in self.train)),
            descriptions=self.collection.descriptions,
            train=store_images(blobs, self.collection, self.train, self.imagery),
            test=store_images(blobs, self.collection, self.test, self.imagery),
            images=len(self.train),
        )
        self.require_sound()
        return batch

    def require_sound(self) -> None:
        if self.collection.faults:
            raise BadInput.listing(self.collection.faults)


def examine(
    source: Source, tree: Sequence[File] | None, head: Commit, blobs: Blobs, stack: ExitStack, is_base: bool
) -> Intake:
    model = head.model
    known = model.classes if model else ()
    collection = Collection(source, source.labelled(tree), stack, known)
    samples = _unseen(without_repeats(collection.samples), read_seen(blobs, model.seen) if model else {})
    train, test = by_class(samples, "train"), by_class(samples, "test", "validation")
    if model or is_base:
        orphans = [name for name in test if name not in train and name not in known]
        collection.faults.extend(f"The class {name!r} has test images but no training images." for name in orphans)
    if is_base:
        if len(train) < 2:
            collection.faults.append(f"Too few classes: a base batch needs at least 2, and this one has {len(train)}.")
        live = head.config.live
        for name, group in train.items():
            pool = shuffled(group, head.config.seed_for("split"))
            count = min(live.max_holdout_images, math.floor(live.holdout * len(pool)))
            train[name] = pool[count:]
            test[name] += [replace(sample, part="test") for sample in pool[:count]]
    taught = [sample for group in train.values() for sample in group]
    imagery = model.imagery if model else imagery_of(collection, taught or samples, head.config)
    return Intake(collection, imagery, taught, [sample for group in test.values() for sample in group])


def _unseen(samples: Sequence[Sample], seen: dict[str, str]) -> list[Sample]:
    for sample in samples:
        if seen.get(sample.id, sample.label) != sample.label:
            log.warning("%s came earlier as %r, so it is left out of %r.", sample.path, seen[sample.id], sample.label)
    fresh = [sample for sample in samples if sample.id not in seen]
    if len(fresh) < len(samples):
        log.info("%d images came earlier, and count once.", len(samples) - len(fresh))
    return fresh
