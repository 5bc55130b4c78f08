"""Everything that decides what a stream learns."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from fscil.config.methods import Backbone, DemSdcConfig, MethodConfig, Settings
from fscil.hashing import derive_seed

DatasetName = Literal["ucm", "resisc45", "whu-rs19", "cifar100", "mini-imagenet", "cub200", "aircraft", "digits"]


class ImagerySettings(Settings):
    """What is unset is measured on the base batch."""

    bands: tuple[PositiveInt] | tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    range: tuple[float, float] | None = None
    overhead: bool | None = None

    @field_validator("range")
    @classmethod
    def _rises(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] >= value[1]:
            raise ValueError("the first value (black) must be below the second (white)")
        return value


class Protocol(Settings):
    """How `fscil run` cuts a data set into sessions."""

    dataset: DatasetName | None = None
    base_classes: Annotated[int, Field(ge=2)] | None = None
    ways: PositiveInt | None = None
    shots: PositiveInt = 5
    sessions: NonNegativeInt | None = None
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    validation: bool = False
    order: Literal["listed", "random", "random-novel"] = "listed"
    max_train_images: PositiveInt | None = None
    max_test_images: PositiveInt | None = None
    shot_lists: str | None = None
    order_seed: int | None = None
    split_seed: int | None = None
    shot_seed: int | None = None


class Live(Settings):
    """How a live stream takes batches and guards its model."""

    quiet_seconds: NonNegativeFloat = 60.0
    holdout: float = Field(default=0.2, gt=0, lt=1)
    max_holdout_images: PositiveInt = 30
    max_loss: float = Field(default=10.0, ge=0, le=100)


class EngineSettings(Settings):
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None


class Experiment(Settings):
    seed: int = 0
    init_seed: int | None = None
    backbone: Backbone = Backbone()
    method: MethodConfig = DemSdcConfig()
    imagery: ImagerySettings = ImagerySettings()
    protocol: Protocol = Protocol()
    live: Live = Live()
    engine: EngineSettings = EngineSettings()

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        companion = getattr(self.method, "companion", None)
        return (self.backbone, companion) if companion else (self.backbone,)

    def seed_for(self, purpose: Literal["order", "split", "shot", "init"]) -> int:
        chosen = self.init_seed if purpose == "init" else getattr(self.protocol, f"{purpose}_seed")
        return derive_seed(self.seed, purpose) if chosen is None else chosen

    def for_base(self) -> Self:
        """What a base session may depend on, beside its images."""
        method = self.method.model_dump(exclude={"incremental"})
        rest = self.model_dump(exclude={"seed", "protocol", "live"})
        return self.model_validate({**rest, "init_seed": self.seed_for("init"), "method": method})
