"""The top level of a config, and the groups of settings that do not depend on the method."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from fscil.config.methods import Backbone, DemSdcConfig, MethodConfig, Semantics, Settings
from fscil.hashing import derive_seed

DatasetName = Literal["ucm", "resisc45", "whu-rs19", "cifar100", "mini-imagenet", "cub200", "aircraft", "digits"]


class ImagerySettings(Settings):
    """How image files become RGB pixels. What is null is measured on the base batch."""

    bands: tuple[PositiveInt] | tuple[PositiveInt, PositiveInt, PositiveInt] | None = Field(
        default=None,
        description=(
            "The one band, or the red, green and blue bands, to read from each image, counted from 1. Null takes those "
            "marked red, green and blue, or the only one or three, and refuses any other raster."
        ),
    )
    range: tuple[float, float] | None = Field(
        default=None,
        description=(
            "The pixel values that become black and white, the lower first. Null means 0 to 255 for 8 bits; for other "
            "types, the 0.1st and 99.9th percentile of up to 200 base images, or 0 to 1, 255 or 65535 if the values "
            "fill that range."
        ),
    )
    overhead: bool | None = Field(
        default=None,
        description=(
            "Whether the images are seen from above, which selects the remote-sensing text prompt and lets `dem_sdc` "
            "turn them freely. If null, `dem_sdc` measures it on the base images and `dem_vit` assumes true."
        ),
    )

    @field_validator("range")
    @classmethod
    def _rises(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] >= value[1]:
            raise ValueError("the first value (black) must be below the second (white)")
        return value


class Protocol(Settings):
    """How `fscil run` cuts a data set into sessions."""

    dataset: DatasetName | None = Field(
        default=None,
        description=(
            "The public data set whose published layout to expect, and to download, where possible, if there is no "
            "`--data`. Null reads `--data` as ordinary labelled images."
        ),
    )
    base_classes: Annotated[int, Field(ge=2)] | None = Field(
        default=None,
        description=(
            "The number of classes in the base session. Null means half of the classes, rounded up, and at least 2."
        ),
    )
    ways: PositiveInt | None = Field(
        default=None,
        description=(
            "The number of new classes in each incremental session; the last may have fewer. Null spreads the "
            "remaining classes over `protocol.sessions` sessions, or over five if that is null too."
        ),
    )
    shots: PositiveInt = Field(
        default=5, description="The number of training images for each class of an incremental session."
    )
    sessions: NonNegativeInt | None = Field(
        default=None,
        description="The number of incremental sessions after the base. Null goes on until every class is learned.",
    )
    test_fraction: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description=(
            "The share of each class that becomes test images if the data has no test part. It is also the share that "
            "`protocol.validation` takes from the training images."
        ),
    )
    validation: bool = Field(
        default=False,
        description=(
            "Whether to leave the test images out and score on a part of the training images instead. Use it to "
            "choose settings."
        ),
    )
    order: Literal["listed", "random", "random-novel"] = Field(
        default="listed",
        description=(
            "The order of the classes. `listed` is alphabetical or as published, `random` shuffles them all, and "
            "`random-novel` shuffles only those after the base."
        ),
    )
    max_train_images: PositiveInt | None = Field(
        default=None, description="The most training images of each base class. Null uses all."
    )
    max_test_images: PositiveInt | None = Field(
        default=None, description="The most test images of each class. Null uses all."
    )
    shot_lists: str | None = Field(
        default=None,
        description=(
            "A folder or URL with the standard lists of shots (`session_2.txt` and on) for CIFAR-100, miniImageNet or "
            "CUB, used if the data has its published layout and the protocol is the standard one. Null draws the "
            "shots by seed."
        ),
    )
    order_seed: int | None = Field(
        default=None, description="The seed of a random class order. Null derives it from `seed`."
    )
    split_seed: int | None = Field(
        default=None,
        description=(
            "The seed that draws the test and validation images, and a live stream's hold-out. Null derives it from "
            "`seed`."
        ),
    )
    shot_seed: int | None = Field(
        default=None, description="The seed that draws each later class's training images. Null derives it from `seed`."
    )


class Live(Settings):
    """When a live stream takes a batch, when it refuses the result, and how many versions it keeps."""

    quiet_seconds: NonNegativeFloat = Field(
        default=60.0,
        description=(
            "How many seconds a batch without a `_SUCCESS` file must stay unchanged before it is learned. The base "
            "batch always needs that file."
        ),
    )
    holdout: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description=(
            "The share of each class's images in the base batch that is kept out of training, rounded down. The gate "
            "scores every later version on them."
        ),
    )
    max_holdout_images: PositiveInt = Field(
        default=30, description="The most images of each class in the base batch that are held out."
    )
    max_loss: float = Field(
        default=10.0,
        ge=0,
        le=100,
        description=(
            "The largest fall in accuracy on the old classes, in percentage points, that the gate lets through. A "
            "batch that loses more, beyond a one-sided 95% margin, is held until `fscil accept`."
        ),
    )
    keep_versions: PositiveInt | None = Field(
        default=None,
        description=(
            "After each commit, the models of all but the newest that many versions are deleted, as `fscil prune "
            "--keep` does. Null keeps every version."
        ),
    )


class EngineSettings(Settings):
    """How the networks are run on the machine at hand."""

    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description=(
            "The number format in which the networks run. `auto` is bf16 on GPUs and CPUs that compute it natively, "
            "and fp32 elsewhere."
        ),
    )
    compile: bool | None = Field(
        default=None,
        description=(
            "Whether to run the networks through `torch.compile`. Null compiles only on a GPU, for a job that takes "
            "at least 400,000 images per worker through training, or three times as many through embedding."
        ),
    )


class Experiment(Settings):
    """A whole config: the model's recipe, a benchmark's protocol, and a stream's policy and default runtime."""

    seed: int = Field(
        default=0,
        description=(
            "The seed from which `init_seed`, `protocol.order_seed`, `protocol.split_seed` and `protocol.shot_seed` "
            "are derived, unless they are set."
        ),
    )
    init_seed: int | None = Field(
        default=None,
        description=(
            "The seed of the initial weights and of all random choices in training. Null derives it from `seed`."
        ),
    )
    backbone: Backbone = Field(
        default=Backbone(), description="The image network that turns an image into a feature vector."
    )
    method: MethodConfig = Field(
        default=DemSdcConfig(),
        description=(
            "The learning method and its settings. Changing `method.name` resets the other keys under `method` to the "
            "new method's defaults."
        ),
    )
    imagery: ImagerySettings = Field(
        default=ImagerySettings(),
        description="How image files become RGB pixels, and whether they are seen from above.",
    )
    protocol: Protocol = Field(
        default=Protocol(),
        description="How a benchmark cuts a data set into sessions. A live stream reads only `protocol.split_seed`.",
    )
    live: Live = Field(
        default=Live(),
        description=(
            "A live stream's policy: when it takes a batch, when it refuses the result, and how many versions it "
            "keeps. Change it on an existing stream with `fscil set KEY=VALUE`."
        ),
    )
    engine: EngineSettings = Field(
        default=EngineSettings(),
        description=(
            "A stream's default runtime: how the networks are run. Change it on an existing stream with `fscil set "
            "KEY=VALUE`."
        ),
    )

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        """The backbone, followed by the method's companion if it has one."""
        companion = getattr(self.method, "companion", None)
        return (self.backbone, companion) if companion else (self.backbone,)

    @property
    def semantics(self) -> Semantics | None:
        """The text settings, if the method reads class names."""
        semantics = getattr(self.method, "semantics", None)
        return semantics if semantics and semantics.enabled else None

    def seed_for(self, purpose: Literal["order", "split", "shot", "init"]) -> int:
        """The seed that is set for `purpose`, or else one derived from `seed`."""
        chosen = self.init_seed if purpose == "init" else getattr(self.protocol, f"{purpose}_seed")
        return derive_seed(self.seed, purpose) if chosen is None else chosen

    def for_base(self) -> Self:
        """This config with everything that must not affect a base session reset to its default.

        Two runs can share a trained base if these configs and their base images are equal.
        """
        method = self.method.model_dump(exclude={"incremental"})
        rest = self.model_dump(exclude={"seed", "protocol", "live"})
        return self.model_validate({**rest, "init_seed": self.seed_for("init"), "method": method})
