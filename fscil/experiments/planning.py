"""Turn a data set and a config into the stored batches of a benchmark."""

import re
from collections.abc import Sequence
from contextlib import ExitStack

from fscil.backbones.hub import pretrained_fingerprint
from fscil.cache import cache_folder
from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.packs import check_images, store_images
from fscil.config import Experiment
from fscil.console import log
from fscil.datasets.dataset import Dataset
from fscil.datasets.splits import cut, sessions_of
from fscil.errors import BadInput
from fscil.experiments.benchmark import draft_of
from fscil.hashing import digest
from fscil.imagery.fitting import imagery_of
from fscil.records import ClassBatch, Commit, Imagery, Plan, Settings, Split
from fscil.session.keys import base_key
from fscil.session.runner import check_backbones
from fscil.sources.collection import Collection, Sample
from fscil.store.blobs import Blobs
from fscil.store.erased import erased_ids


class Planner:
    """Plans any number of configs on one data set, reading it once and storing each distinct batch once."""

    def __init__(self, blobs: Blobs, data: str | None, stack: ExitStack) -> None:
        self._blobs, self._data, self._stack = blobs, data, stack
        self._datasets: dict[str | None, Dataset] = {}
        self._reading_faults: dict[str | None, list[str]] = {}
        self._imagery: dict[str, Imagery] = {}
        self._stored: dict[str, str | None] = {}

    def plan(self, config: Experiment, title: str, stream: str | None = None) -> Plan:
        """Without `stream`, the name is `title` and a hash of the config, the images and the pretrained weights."""
        check_backbones(config)
        protocol = config.protocol
        if protocol.dataset not in self._datasets:
            self._datasets[protocol.dataset] = self._open(protocol.dataset)
        dataset = self._datasets[protocol.dataset]
        collection = dataset.collection
        collection.faults[:] = self._reading_faults[
            protocol.dataset
        ]  # without those that another plan's settings caused
        try:
            listed = dataset.listed_shots(protocol, len(sessions_of(dataset.classes, config)) - 1)
            cuts = cut(dataset.samples, dataset.classes, config, listed)
        except BadInput as error:
            raise BadInput.listing([*collection.faults, str(error)]) from error
        imagery = self._fit(collection, cuts[0].train, config)
        batches = tuple(
            ClassBatch(
                name=f"session-{session}",
                imagery=imagery,
                classes=tuple(classes),
                descriptions={name: text for name, text in collection.descriptions.items() if name in classes},
                train=self._store(collection, train, imagery),
                test=self._store(collection, test, imagery),
                images=len(train),
            )
            for session, (classes, train, test) in enumerate(cuts)
        )
        _check_unused(dataset, {sample.id for _, *groups in cuts for group in groups for sample in group}, imagery)
        if collection.faults:
            raise BadInput.listing(collection.faults)
        contents = [batch.model_dump(mode="json") for batch in batches]
        identity = digest(config.model_dump(mode="json", exclude={"live"}), contents)
        weights = pretrained_fingerprint(config)
        whole = not (protocol.max_train_images or protocol.max_test_images)
        split = Split(
            id=identity,
            weights=weights,
            sessions=len(batches),
            description=_describe(config, dataset, batches, bool(listed)),
            standard=bool(listed) and whole and protocol.sessions is None,
        )
        name = (
            stream
            or f"{re.sub(r'[^A-Za-z0-9]+', '-', title).strip('-')[:60] or 'run'}-{digest(identity, weights)[:10]}"
        )
        base = draft_of(self._blobs, Commit(settings=Settings.of(config)), batches[0])
        key = base_key(config, weights, imagery, read_catalogue(self._blobs, base))
        return Plan(stream=name, config=config, split=split, batches=batches, base_key=key)

    def _open(self, name: str | None) -> Dataset:
        dataset, erased = Dataset(name, self._data, self._stack), erased_ids(self._blobs.store)
        self._reading_faults[name] = list(dataset.collection.faults)
        if barred := sum(sample.id in erased for sample in dataset.samples):
            log.warning("%d images were erased from this store, and are left out.", barred)
            dataset.samples = [sample for sample in dataset.samples if sample.id not in erased]
        return dataset

    def _fit(self, collection: Collection, base: Sequence[Sample], config: Experiment) -> Imagery:
        key = digest([sample.id for sample in base], repr(config.imagery), repr(config.backbones))
        if key not in self._imagery:
            self._imagery[key] = imagery_of(collection, base, config)
        return self._imagery[key]

    def _store(self, collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> str | None:
        key = digest(sorted((sample.id, sample.label) for sample in samples), imagery.model_dump())
        if key in self._stored:
            return self._stored[key]
        pack = store_images(self._blobs, collection, samples, imagery)
        if not collection.faults:  # else the next plan with these images has to find the faults again
            self._stored[key] = pack
        return pack


def _check_unused(dataset: Dataset, used: set[str], imagery: Imagery) -> None:
    """A damaged image is reported even if this draw passes over it. A set found sound is not checked again."""
    marker = cache_folder("checked") / digest(sorted(sample.id for sample in dataset.samples), imagery.model_dump())
    if not marker.exists():
        unused = [sample for sample in dataset.samples if sample.id not in used]
        check_images(dataset.collection, unused, imagery)
        if not dataset.collection.faults:
            marker.touch()


def _describe(config: Experiment, dataset: Dataset, batches: Sequence[ClassBatch], listed: bool) -> str:
    protocol = config.protocol
    given = any(sample.part != "train" for sample in dataset.samples)
    drawn = f"{protocol.test_fraction:.0%} of each class (split seed {config.seed_for('split')})"
    parts = [
        f"{len(batches[0].classes)} base classes with {batches[0].images} images",
        f"{len(batches) - 1} sessions of {max((len(batch.classes) for batch in batches[1:]), default=0)} classes",
        f"{protocol.shots} shots {'from the standard lists' if listed else 'drawn by seed'}",
        f"{protocol.order} class order",
        "scored on validation images"
        if protocol.validation
        else f"tested on {'the given test set' if given else drawn}",
    ]
    if protocol.max_test_images:
        parts.append(f"at most {protocol.max_test_images} test images a class")
    return ", ".join(parts)
