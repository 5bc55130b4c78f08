"""The small values that the store keeps and that cross process boundaries. `docs/store.md` describes the format."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from fscil.config import Experiment
from fscil.config.experiment import Live
from fscil.config.loading import validate
from fscil.errors import FscilError
from fscil.version import VERSION

FORMAT = 2

Kind = Literal["init", "base", "incremental", "rollback", "rename", "merge", "remove", "withdraw", "set", "erase"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def replace(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Segment(NamedTuple):
    """A blob of a table's rows. Segments of one `level` are of about one size."""

    blob: str
    level: int


class Table(Record):
    """A list of JSON rows that a commit extends without copying: the older ones in blobs, the newest in `rows`."""

    segments: tuple[Segment, ...] = ()
    rows: tuple[Any, ...] = ()

    def extended(self, *rows: Any) -> "Table":
        return self.replace(rows=(*self.rows, *rows))

    def blobs(self) -> list[str]:
        return [segment.blob for segment in self.segments]


class Imagery(Record):
    """How files become 8-bit RGB squares. Fixed by the base batch."""

    side: int
    dtype: str = "uint8"
    band_count: int | None = None
    bands: tuple[int, ...] | None = None
    low: float = 0.0
    high: float = 255.0


class ClassBatch(Record):
    """One session of a benchmark, as packs. `classes` are those with training images, in the order to list them."""

    name: str
    imagery: Imagery
    classes: tuple[str, ...]
    descriptions: dict[str, str] = {}
    train: str | None
    test: str | None
    images: int

    def blobs(self) -> list[str]:
        return [blob for blob in (self.train, self.test) if blob]


class ClassRecord(Record):
    """A row of the class table. A class's number is its place there, from 1, and no row is ever dropped."""

    name: str
    former_names: tuple[str, ...] = ()
    merged_into: int | None = None
    removed: bool = False


class Architecture(Record):
    """Where a backbone came from, and how to build it again without the hub. Its blob's name is its hash."""

    name: str
    revision: str | None
    network: str
    options: dict[str, Any]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Pretrained(Record):
    """The revision of a pretrained model on its hub, and the hash of its configuration and weights."""

    revision: str
    fingerprint: str


class Base(Record):
    """What the base session trained, from which every later model is derived.

    `key` is equal for base sessions that would give the same model. `images` has a row for each image of the base
    batch: its id, the output row of its class at that time, and whether the encoder was trained on it.
    """

    key: str
    parts: dict[str, str]
    images: Table


class Model(Record):
    """A learned model. Output row i is the class `classes[i]`, numbered `numbers[i]`; the base's classes come first.

    A blob of `parts` holds only the tensors that differ from the same part of `base`. `features` names the folders of
    its encoders' vectors. `answers` has the id, the true number and the predicted number of each held-out image.
    """

    session: int
    classes: tuple[str, ...]
    numbers: tuple[int, ...]
    base_classes: int
    imagery: Imagery
    backbones: tuple[Architecture, ...]
    text_width: int
    text_encoder: Pretrained | None = None
    parts: dict[str, str]
    base: Base
    features: tuple[str, ...] = ()
    answers: Table = Table()

    def blobs(self) -> list[str]:
        return [*self.parts.values(), *self.base.parts.values(), *self.base.images.blobs(), *self.answers.blobs()]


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
    """Which images a benchmark used. `standard` means the field's own class order, test set and shots.

    `id` is the hash of the config and the images, and `weights` that of the pretrained models.
    """

    id: str
    weights: str | None = None
    sessions: int
    description: str
    standard: bool


class Receipt(NamedTuple):
    """A batch was learned in this state; or, with `withdrawn_at`, taken out again by that version."""

    fingerprint: str
    withdrawn_at: int | None = None


class Settings(Record):
    """A stream's settings as plain JSON, so that a commit can be read without knowing its method.

    The `recipe` shapes the model. The `policy` (`live.*`) and the default `runtime` (`engine.*`) can be changed.
    """

    recipe: dict[str, Any]
    policy: dict[str, Any]
    runtime: dict[str, Any]
    protocol: dict[str, Any]

    @classmethod
    def split(cls, config: dict[str, Any]) -> Self:
        recipe = {key: value for key, value in config.items() if key not in ("live", "engine", "protocol")}
        return cls(recipe=recipe, policy=config["live"], runtime=config["engine"], protocol=config["protocol"])

    @classmethod
    def of(cls, config: Experiment) -> Self:
        return cls.split(config.model_dump(mode="json"))


class Format1(Record):
    """What only a commit of format 1 names, and what migration needs of it."""

    batch: ClassBatch | None
    seen: tuple[str, ...]
    tests: tuple[str, ...]
    answers: str | None

    def blobs(self) -> list[str]:
        return [*self.seen, *self.tests, *([self.answers] if self.answers else [])]


class Commit(Record):
    """One version of a stream.

    `history` has the kind, batch and detail of each earlier version, and `ledger` a name and a `Receipt` for each
    change to a batch's state. `packs` are those that this version added to the `catalogue`.
    """

    format: int = FORMAT
    package: str = VERSION
    nonce: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    version: int = 0
    parent: str | None = None
    kind: Kind = "init"
    batch: str | None = None
    detail: str = ""
    restores: int | None = None
    settings: Settings
    split: Split | None = None
    classes: tuple[ClassRecord, ...] = ()
    catalogue: Table = Table()
    packs: tuple[str, ...] = ()
    model: Model | None = None
    metrics: Metrics | None = None
    history: Table = Table()
    ledger: Table = Table()
    format1: Format1 | None = Field(default=None, exclude=True)

    @property
    def config(self) -> Experiment:
        settings = self.settings
        values = {**settings.recipe, "live": settings.policy, "engine": settings.runtime, "protocol": settings.protocol}
        return validate(Experiment, values, f"the settings that fscil {self.package} stored, or upgrade fscil")

    @property
    def policy(self) -> Live:
        return validate(Live, self.settings.policy, f"the policy that fscil {self.package} stored, or upgrade fscil")

    @property
    def is_unfinished_benchmark(self) -> bool:
        return self.split is not None and self.version < self.split.sessions

    def child(self, kind: Kind, **changes: Any) -> "Commit":
        """The next version, which keeps this one's state except for `changes`."""
        state = ("settings", "split", "classes", "catalogue", "model", "metrics", "ledger")
        return Commit(
            **{name: getattr(self, name) for name in state} | changes,
            version=self.version + 1,
            parent=self.nonce,
            kind=kind,
            history=self.history.extended((self.kind, self.batch, self.detail)),
        )

    def learned(self) -> Model:
        if self.model is None:
            raise FscilError(
                f"Version {self.version} has no model yet. Queue a base batch with `fscil submit`, then `fscil learn`."
            )
        return self.model

    def blobs(self) -> Iterator[str]:
        """The blobs that the commit names itself. The catalogue's segments name the packs of earlier versions."""
        yield from self.packs
        for owner in (self.catalogue, self.history, self.ledger, self.model, self.format1):
            yield from owner.blobs() if owner else ()


class Job(Record):
    """All that a session needs, wherever it runs.

    `draft` is the child of `parent` with its new catalogue, but not yet the model for it. `writer` names the pins
    that keep the session's blobs from `gc`.
    """

    store: str
    stream: str
    writer: str
    parent: Commit
    draft: Commit
    imagery: Imagery

    @property
    def is_base(self) -> bool:
        return self.parent.model is None


class Plan(Record):
    """A data set cut into batches and stored, ready to be fed to `stream`. `base_key` identifies its base session."""

    stream: str
    config: Experiment
    split: Split
    batches: tuple[ClassBatch, ...]
    base_key: str
