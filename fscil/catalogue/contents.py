"""What a version's entries and class table amount to: its images, their labels, and which of them are held out."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from cachetools import LRUCache, cached

from fscil.catalogue.classes import ClassTable
from fscil.catalogue.entries import Entry, Part, standing
from fscil.hashing import digest, random_rank
from fscil.records import Commit, Table
from fscil.store.blobs import Blobs
from fscil.store.tables import read_rows


class Image(NamedTuple):
    """An image with its class today. The other fields are from the first batch that sent it and still stands."""

    id: str
    number: int
    part: Part
    pack: str
    path: str
    version: int


class BaseImage(NamedTuple):
    """The output row of an image's class in the base session, and whether the encoder was trained on the image."""

    row: int
    trained: bool


class HoldOut(NamedTuple):
    """The rule by which a live stream sets images of its base batch aside."""

    share: float
    most: int
    seed: int

    @classmethod
    def of(cls, commit: Commit) -> "HoldOut":
        config = commit.config
        return cls(config.live.holdout, config.live.max_holdout_images, config.seed_for("split"))

    def count(self, images: int) -> int:
        return min(self.most, math.floor(self.share * images))

    def rank(self, id_: str) -> str:
        return random_rank(self.seed, id_)


class Catalogue:
    """The newest label of an image counts. Lists of images are sorted by id, so nothing depends on their arrival."""

    def __init__(
        self, entries: list[Entry], classes: ClassTable, base: dict[str, BaseImage], hold_out: HoldOut
    ) -> None:
        self.all_entries, self.entries = entries, standing(entries)
        self.classes, self.base = classes, base
        self._hold_out = hold_out

    @cached_property
    def images(self) -> dict[str, Image]:
        """By id, less those of removed classes."""
        open_class = [None, *map(self.classes.resolve, range(1, len(self.classes.records) + 1))]
        labels = {row[0]: open_class[row[1]] for entry in self.entries for row in entry["images"]}
        return {
            id_: Image(id_, number, part, entry["packs"][pack], path, entry["version"])
            for entry in reversed(self.entries)  # so that the first batch to send an image is the one that stays
            for id_, _, part, pack, path in entry["images"]
            if (number := labels[id_])
        }

    @cached_property
    def training(self) -> list[Image]:
        return sorted(image for image in self.images.values() if image.part != "test" and image.id not in self._drawn)

    @cached_property
    def held_out(self) -> list[Image]:
        """The images to measure on: none is learned, and each is of an active class."""
        unlearned = (image for image in self.images.values() if image.part == "test" or image.id in self._drawn)
        return sorted(image for image in unlearned if image.number in self.names)

    @cached_property
    def names(self) -> dict[int, str]:
        """The *active* classes, which are those with a training image, in the order of their numbers."""
        return {number: self.classes.name(number) for number in sorted({image.number for image in self.training})}

    @cached_property
    def descriptions(self) -> dict[int, str]:
        """The newest description of each active class that has one."""
        pairs = (
            (self.classes.resolve(number), text) for entry in self.entries for number, text in entry["descriptions"]
        )
        return {number: text for number, text in pairs if number is not None and number in self.names}

    def is_trained_on(self, id_: str) -> bool:
        return id_ in self.base and self.base[id_].trained

    def gives_same_model(self, other: "Catalogue") -> bool:
        """Whether a session on the other catalogue would change neither the model nor its metrics."""
        fields = ("names", "descriptions", "training", "held_out")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    @cached_property
    def _drawn(self) -> set[str]:
        """The ids that the policy holds out: a share of each class's base images, if the encoder never saw them."""
        drawn = set()
        for group in by_number(image for image in self.images.values() if image.part == "either").values():
            unseen = [image.id for image in group if not self.is_trained_on(image.id)]
            drawn.update(sorted(unseen, key=self._hold_out.rank)[: self._hold_out.count(len(group))])
        return drawn


def by_number(images: Iterable[Image]) -> dict[int, list[Image]]:
    groups = defaultdict(list)
    for image in images:
        groups[image.number].append(image)
    return groups


def _base_images(commit: Commit) -> Table:
    return commit.model.base.images if commit.model else Table()


def _identity(_: Blobs, commit: Commit) -> str:
    tables = [(table.segments, table.rows) for table in (commit.catalogue, _base_images(commit))]
    return digest(tables, [tuple(dict(record).values()) for record in commit.classes], HoldOut.of(commit))


@cached(LRUCache(3), key=_identity, lock=threading.Lock())
def read_catalogue(blobs: Blobs, commit: Commit) -> Catalogue:
    """The catalogue of a commit of format 2, or of one that `migration.upgraded` has returned."""
    base = {id_: BaseImage(row, trained) for id_, row, trained in read_rows(blobs, _base_images(commit))}
    return Catalogue(read_rows(blobs, commit.catalogue), ClassTable(commit.classes), base, HoldOut.of(commit))
