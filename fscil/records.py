"""The small values that the store keeps and that cross process boundaries. `docs/store.md` describes the format."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from fscil.config import Experiment
from fscil.errors import FscilError
from fscil.hashing import digest
from fscil.version import VERSION

FORMAT = 1
_RECIPES = "0.1.0"  # the last version to change what a base session learns; stored bases are reused since then

Kind = Literal["init", "base", "incremental", "rollback"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Imagery(Record):
    """How files become 8-bit RGB squares. Fixed by the base batch."""

    side: int
    dtype: str = "uint8"
    band_count: int | None = None
    bands: tuple[int, ...] | None = None
    low: float = 0.0
    high: float = 255.0


class ClassBatch(Record):
    """One session's images, as blobs. `classes` are those with training images, in the order they are to be listed."""

    name: str
    fingerprint: str = ""
    imagery: Imagery
    classes: tuple[str, ...]
    descriptions: dict[str, str] = {}
    train: str | None
    test: str | None
    images: int

    def blobs(self) -> list[str]:
        return [blob for blob in (self.train, self.test) if blob]


class Architecture(Record):
    """Where a backbone came from, and how to build it again without the hub. Its blob's name is its hash."""

    name: str
    revision: str | None
    network: str
    options: dict[str, Any]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Model(Record):
    """A learned model and what the next session needs beside it."""

    session: int
    classes: tuple[str, ...]
    base_classes: int
    imagery: Imagery
    backbones: tuple[Architecture, ...]
    text_width: int
    parts: dict[str, str]
    seen: tuple[str, ...]
    tests: tuple[str, ...]
    answers: str | None

    def blobs(self) -> list[str]:
        return [*self.parts.values(), *self.seen, *self.tests, *([self.answers] if self.answers else [])]


class Forgetting(Record):
    """The previous version against this one, on the held-out images that both have answered. Percent."""

    images: int
    loss: float
    margin: float
    turned_wrong: float


class Metrics(Record):
    """Accuracies are percentages, and None where there is no image to measure them on."""

    session: int
    classes: int
    accuracy: float | None = None
    base_accuracy: float | None = None
    novel_accuracy: float | None = None
    harmonic_mean: float | None = None
    calibration_error: float | None = None
    per_class: dict[str, float] = {}
    forgetting: Forgetting | None = None
    parameters: int
    trainable_parameters: int
    experts: int
    seconds: float
    learning_seconds: float
    device: str
    workers: int


class Split(Record):
    """Which images a benchmark used. `standard` means the field's own class order, test set and shots."""

    id: str
    sessions: int
    description: str
    standard: bool


class Entry(NamedTuple):
    version: int
    kind: Kind
    batch: str | None


class Receipt(NamedTuple):
    """A batch was learned in this state; or, with `withdrawn_at`, undone by that rollback."""

    fingerprint: str
    withdrawn_at: int | None = None


class Commit(Record):
    """One version of a stream, whole: reading the head alone answers `status` and starts a session."""

    format: int = FORMAT
    package: str = VERSION
    nonce: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    version: int = 0
    parent: str | None = None
    kind: Kind = "init"
    restores: int | None = None
    config: Experiment
    split: Split | None = None
    batch: ClassBatch | None = None
    model: Model | None = None
    metrics: Metrics | None = None
    history: tuple[Entry, ...] = (Entry(0, "init", None),)
    ledger: dict[str, Receipt] = {}

    def child(self, kind: Kind, batch: ClassBatch | None = None, **fields: Any) -> "Commit":
        version = self.version + 1
        return Commit(
            **{"ledger": self.ledger | ({batch.name: Receipt(batch.fingerprint)} if batch else {}), **fields},
            version=version,
            parent=self.nonce,
            kind=kind,
            config=self.config,
            split=self.split,
            batch=batch,
            history=(*self.history, Entry(version, kind, batch.name if batch else None)),
        )

    def learned(self) -> Model:
        if self.model is None:
            raise FscilError(
                f"Version {self.version} has no model yet. Queue a base batch with `fscil submit`, then `fscil learn`."
            )
        return self.model

    def blobs(self) -> Iterator[str]:
        for owner in (self.batch, self.model):
            yield from owner.blobs() if owner else ()


class Job(Record):
    """All that a session needs, wherever it runs. `writer` names the pins that keep its blobs from `gc`."""

    store: str
    writer: str
    parent: Commit
    batch: ClassBatch

    @property
    def is_base(self) -> bool:
        return self.parent.model is None


class Plan(Record):
    """A data set cut into batches and stored, ready to be fed to `stream`."""

    stream: str
    config: Experiment
    split: Split
    batches: tuple[ClassBatch, ...]


def base_key(config: Experiment, batch: ClassBatch) -> str:
    """Equal for base sessions that would give the same model."""
    images = batch.model_dump(mode="json", exclude={"name", "fingerprint"})
    return digest(_RECIPES, config.for_base().model_dump(mode="json"), images)
