"""The settings of each method.

Whatever only incremental sessions read lives under `incremental`. Base sessions never see that subtree, which is how
runs that differ only there share one base.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Backbone(Settings):
    name: str = "vit_small_patch14_dinov2.lvd142m"
    size: int = Field(default=112, ge=8, le=1024)
    crop: float = Field(default=1.0, gt=0.25, le=1)
    pretrained: bool = True
    revision: str | None = None


class Schedule(Settings):
    epochs: NonNegativeInt = 10
    min_steps: NonNegativeInt = 0
    max_steps: PositiveInt | None = None
    batch_size: int = Field(default=128, ge=2)
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    warmup_steps: NonNegativeInt = 0


class Augmentation(Settings):
    min_area: float = Field(default=0.5, gt=0, le=1)
    flip: bool = True
    turns: bool = False
    translate: Share = 0.0
    rotate: float = Field(default=0.0, ge=0, le=180)
    contrast: Share = 0.0
    mixup: Share = 0.0
    cutmix: Share = 0.0


class Experts(Settings):
    enabled: bool = True
    count: PositiveInt = 2
    width: PositiveInt = 64
    scale: PositiveFloat = 0.1
    layers: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)


class Growth(Settings):
    enabled: bool = True
    interval: PositiveInt = 2
    init: Literal["mean", "random"] = "mean"
    max_experts: Annotated[int, Field(ge=2)] | None = None
    train_old: bool = True


class Semantics(Settings):
    enabled: bool = True
    model: str = "google-bert/bert-base-uncased"
    pooling: Literal["pooler", "mean"] = "pooler"
    template: Annotated[str, Field(pattern=r"\{\}")] | None = None
    noise: NonNegativeFloat = 0.0
    logit_weight: NonNegativeFloat = 0.5
    loss_weight: NonNegativeFloat = 0.75
    temperature: PositiveFloat = 2.0


class Projector(Settings):
    depth: PositiveInt = 2
    width: PositiveInt = 2048
    logit_scale: PositiveFloat = 16.0


class PrototypeConfig(Settings):
    name: Literal["prototype"] = "prototype"


class RidgeConfig(Settings):
    name: Literal["ridge"] = "ridge"
    penalty: PositiveFloat = 1e-3


class DemVitIncremental(Settings):
    schedule: Schedule = Schedule(epochs=3, lr=1e-4)
    growth: Growth = Growth()


class DemVitConfig(Settings):
    name: Literal["dem_vit"] = "dem_vit"
    experts: Experts = Experts()
    semantics: Semantics = Semantics()
    augmentation: Augmentation = Augmentation()
    schedule: Schedule = Schedule(epochs=10, lr=1e-2)
    classifier: Literal["dot", "cosine"] = "cosine"
    incremental: DemVitIncremental = DemVitIncremental()


class SdcIncremental(Settings):
    alpha: Share = 0.5
    schedule: Schedule = Schedule(epochs=100, optimizer="sgd", lr=0.25, weight_decay=5e-4)


class SdcConfig(Settings):
    name: Literal["sdc"] = "sdc"
    projector: Projector = Projector()
    augmentation: Augmentation = Augmentation(
        min_area=1, translate=0.125, rotate=15, contrast=0.3, mixup=0.4, cutmix=0.4
    )
    schedule: Schedule = Schedule(
        epochs=100, batch_size=512, optimizer="sgd", lr=0.01, weight_decay=5e-4, warmup_steps=100
    )
    incremental: SdcIncremental = SdcIncremental()


class DemSdcIncremental(Settings):
    growth: Growth = Growth(max_experts=4)
    alpha: Share = 0.5
    schedule: Schedule = Schedule(epochs=30, batch_size=256, lr=1e-3)
    projector_weight: NonNegativeFloat = 0.1
    calibrate: bool = True


class DemSdcConfig(Settings):
    name: Literal["dem_sdc"] = "dem_sdc"
    companion: Backbone | None = None
    experts: Experts = Experts()
    semantics: Semantics = Semantics(model="sentence-transformers/all-MiniLM-L6-v2", pooling="mean")
    projector: Projector = Projector(width=512, logit_scale=10)
    augmentation: Augmentation = Augmentation()
    schedule: Schedule = Schedule(epochs=3, min_steps=30, max_steps=150, batch_size=32, lr=3e-3)
    views: int = Field(default=4, ge=1, le=4)
    memory_images: PositiveInt = 100
    head: Literal["calibrated", "ridge"] = "calibrated"
    incremental: DemSdcIncremental = DemSdcIncremental()


MethodConfig = Annotated[
    PrototypeConfig | RidgeConfig | DemVitConfig | SdcConfig | DemSdcConfig, Field(discriminator="name")
]
METHODS: dict[str, type[Settings]] = {
    "prototype": PrototypeConfig,
    "ridge": RidgeConfig,
    "dem_vit": DemVitConfig,
    "sdc": SdcConfig,
    "dem_sdc": DemSdcConfig,
}
