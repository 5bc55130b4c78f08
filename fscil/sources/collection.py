"""Read a labelled source once, keeping each image's id and label in memory and its bytes in a temporary file."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fscil.cache import cache_folder
from fscil.console import log, progress
from fscil.errors import BadInput
from fscil.hashing import content_id, random_rank
from fscil.sources.items import Item, Part
from fscil.sources.limits import MAX_NAME_LENGTH, check_file_count
from fscil.sources.names import unify
from fscil.sources.source import Source
from fscil.sources.threads import CORES, threaded
from fscil.urls import is_local

_REMOTE_READERS = 16


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a `Collection`.

    `id` is the hash of the file's bytes, so it does not depend on the file's name or container. `offset` and `size`
    locate those bytes in the collection's temporary file.
    """

    id: str
    label: str
    part: Part
    path: str
    offset: int
    size: int


def read_item(item: Item) -> bytes:
    """Return the item's bytes. Raises `BadInput`; the caller puts the item's path before the message."""
    try:
        return item.read()
    except (FileNotFoundError, PermissionError) as error:
        raise BadInput(f"cannot be read ({error.strerror or 'it is gone'})") from error


def reader_threads(url: str) -> int:
    """Choose how many threads read a source. Remote reads mostly wait, so they get more threads than cores."""
    return CORES if is_local(url) else max(CORES, _REMOTE_READERS)


class Collection:
    """The labelled images of a source, readable until `stack` closes.

    `samples` keeps the source's order and its duplicates. `descriptions` maps class names to their descriptions, and
    `faults` names the files that could not be used. A label that is another spelling of a class in `known` takes that
    class's spelling. Raises `BadInput` if there is no usable image at all.
    """

    def __init__(self, source: Source, items: Iterable[Item], stack: ExitStack, known: Sequence[str] = ()) -> None:
        self._spool = stack.enter_context(tempfile.TemporaryFile(dir=cache_folder("tmp")))  # noqa: SIM115
        self.faults = source.faults
        samples: list[Sample] = []
        descriptions = {}
        shown = source.location.shown
        with progress("read", None) as advance:
            for item, data, id_ in threaded(self._load, items, reader_threads(source.location.url)):
                if id_:
                    samples.append(Sample(id_, item.label, item.part, item.path, self._spool.tell(), len(data)))
                    self._spool.write(data)
                if item.description:
                    descriptions[item.label] = item.description
                check_file_count(len(samples), shown)
                advance(1)
        self._spool.flush()
        if not samples:
            empty = f"{shown} holds no labelled images. Expected one folder of images per class, or a CSV or Parquet."
            raise BadInput.listing(self.faults or [empty])
        spelling = unify((sample.label for sample in samples), known)
        for label, name in spelling.items():
            if not 0 < len(name) <= MAX_NAME_LENGTH:
                self.faults.append(f"The class name {label[:40]!r} must have 1 to {MAX_NAME_LENGTH} characters.")
        self.samples = [replace(sample, label=spelling[sample.label]) for sample in samples]
        self.descriptions = {spelling[label]: text for label, text in descriptions.items() if label in spelling}

    def read(self, sample: Sample) -> bytes:
        return os.pread(self._spool.fileno(), sample.size, sample.offset)

    def _load(self, item: Item) -> tuple[Item, bytes, str | None]:
        """Return the item with its bytes and id. If it is unreadable or empty, record a fault; the id is None."""
        try:
            data = read_item(item)
        except BadInput as error:
            self.faults.append(f"{item.path} {error}.")
            return item, b"", None
        if not data:
            self.faults.append(f"{item.path} is empty.")
        return item, data, content_id(data) if data else None


def without_repeats(samples: Iterable[Sample]) -> list[Sample]:
    """Drop repeated copies of an image.

    If its copies disagree on the label or the part, warn and drop the training copies too.
    """
    copies: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        copies[sample.id].append(sample)
    kept = []
    for group in copies.values():
        # Reversed, so that the earliest copy is the one left for each label and part.
        earliest = {(sample.label, sample.part): sample for sample in reversed(group)}
        distinct = list(earliest.values())
        if len(distinct) > 1:
            labels = {sample.label for sample in distinct}
            why = "has several labels" if len(labels) > 1 else "is both training and test data"
            paths = ", ".join(sorted(sample.path for sample in distinct))
            log.warning("One image %s, so its training copies are left out: %s", why, paths)
            distinct = [sample for sample in distinct if sample.part != "train"]
        kept.extend(distinct)
    return kept


def shuffled(samples: Iterable[Sample], seed: object) -> list[Sample]:
    """Shuffle by a hash of the seed and each image's content, so the order in which they came does not matter."""
    return sorted(samples, key=lambda sample: random_rank(seed, sample.id))
