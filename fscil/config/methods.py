"""The settings of the backbone and of each method.

Settings that only incremental sessions read belong under `incremental`. A base session never sees them, so runs that
differ only there can share one trained base.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Backbone(Settings):
    """The image network that turns an image into a feature vector."""

    name: str = Field(
        default="vit_small_patch14_dinov2.lvd142m",
        description=(
            "A timm model with its weights tag, a SigLIP or SigLIP 2 model of fixed resolution on Hugging Face, the "
            "path of a folder that holds either, or `resnet12`. `dem_vit` and `dem_sdc` need a plain Vision "
            "Transformer (ViT)."
        ),
    )
    size: int = Field(
        default=112,
        ge=8,
        le=1024,
        description=(
            "The side of the network's square input, in pixels. For a ViT it must be a multiple of the patch size."
        ),
    )
    crop: float = Field(
        default=1.0,
        gt=0.25,
        le=1,
        description=(
            "The central share of an image's side that is kept when the image is embedded or scored. 1 keeps the "
            "whole image."
        ),
    )
    pretrained: bool = Field(
        default=True,
        description=(
            "Whether to start from the published weights instead of random ones. `resnet12` has none, so it needs "
            "false."
        ),
    )
    revision: str | None = Field(
        default=None,
        description=(
            "The branch, tag or commit of the model on Hugging Face. Null takes the cached model without asking the "
            "hub, or downloads the latest if none is cached."
        ),
    )


class Schedule(Settings):
    """How long and how fast to train. The learning rate warms up linearly and decays to zero along a cosine."""

    epochs: NonNegativeInt = Field(
        default=10,
        description=(
            "The number of passes over the training images; 0 skips training. Where training runs on feature vectors, "
            "as in the incremental sessions of `sdc` and `dem_sdc`, an epoch is one step."
        ),
    )
    min_steps: NonNegativeInt = Field(
        default=0,
        description="The fewest optimiser steps. Training goes on past `epochs` to reach them, unless `epochs` is 0.",
    )
    max_steps: PositiveInt | None = Field(
        default=None,
        description="The most optimiser steps, which overrides `epochs` and `min_steps`. Null sets no limit.",
    )
    batch_size: int = Field(
        default=128, ge=2, description="The number of images or feature vectors in one step, over all workers together."
    )
    optimizer: Literal["adam", "sgd"] = Field(
        default="adam", description="`adam` is AdamW, and `sgd` is stochastic gradient descent with momentum 0.9."
    )
    lr: PositiveFloat = Field(default=1e-3, description="The learning rate, before warm-up and decay scale it.")
    weight_decay: NonNegativeFloat = Field(
        default=0.0, description="The optimiser's weight decay, applied to every trained parameter."
    )
    warmup_steps: NonNegativeInt = Field(
        default=0, description="The number of steps over which the learning rate rises linearly at the start."
    )


class Augmentation(Settings):
    """Random changes to the training images."""

    min_area: float = Field(
        default=0.5,
        gt=0,
        le=1,
        description="The smallest share of an image's area that a random square crop keeps. 1 turns cropping off.",
    )
    flip: bool = Field(
        default=True,
        description=(
            "Whether to mirror half of the images from left to right. `dem_sdc` does so only if mirrored base images "
            "look as natural as the originals, which rules out writing."
        ),
    )
    turns: bool = Field(
        default=False,
        description=(
            "Whether to turn each image by a random multiple of 90 degrees. `dem_sdc` ignores this, and turns images "
            "if they are seen from above (`imagery.overhead`)."
        ),
    )
    translate: Share = Field(
        default=0.0, description="The largest random shift along each axis, as a share of the image's side."
    )
    rotate: float = Field(
        default=0.0, ge=0, le=180, description="The largest random rotation in either direction, in degrees."
    )
    contrast: Share = Field(
        default=0.0, description="The largest random change of contrast: 0.3 scales it by a factor between 0.7 and 1.3."
    )
    mixup: Share = Field(
        default=0.0, description="The chance that a batch gets Mixup, which blends pairs of images and their labels."
    )
    cutmix: Share = Field(
        default=0.0,
        description=(
            "The chance that a batch gets CutMix, which swaps a square between pairs of images and mixes their labels "
            "by area. No batch gets both, and Mixup goes first if the chances add up to more than 1."
        ),
    )


class Experts(Settings):
    """An expert is a small two-layer network beside the MLP of a ViT block. A router weighs the experts per image."""

    enabled: bool = Field(
        default=True,
        description=(
            "Whether the backbone's blocks get experts in the base session. If false, `dem_vit` has none until growth "
            "adds one, and `dem_sdc` keeps only its top experts, above the backbone, and trains no semantic token."
        ),
    )
    count: PositiveInt = Field(default=2, description="The number of experts in each expert layer at the start.")
    width: PositiveInt = Field(default=64, description="The number of hidden units in each expert.")
    scale: PositiveFloat = Field(
        default=0.1, description="The factor on the experts' output before it is added to the features."
    )
    layers: tuple[NonNegativeInt, ...] | None = Field(
        default=None,
        min_length=1,
        description="The backbone's blocks that get experts, counted from 0. Null means every block.",
    )


class Growth(Settings):
    """How each growing expert layer gains experts after the base session."""

    enabled: bool = Field(default=True, description="Whether experts are added after the base session.")
    interval: PositiveInt = Field(
        default=2,
        description=(
            "How often an expert is added. `dem_vit` counts incremental sessions, so 2 means sessions 1, 3, 5 and so "
            "on; `dem_sdc` counts groups of five later classes."
        ),
    )
    init: Literal["mean", "random"] = Field(
        default="mean",
        description=(
            "How a new expert starts: `mean` averages the layer's experts (DEM-ViT Eq. 7–11), and `random` draws new "
            "weights whose output starts at zero."
        ),
    )
    max_experts: Annotated[int, Field(ge=2)] | None = Field(
        default=None,
        description=(
            "The most experts that a layer grows to; at the limit, the two most alike are merged before one is added. "
            "Null sets no limit."
        ),
    )
    train_old: bool = Field(
        default=True,
        description=(
            "Whether the older experts go on training in incremental sessions. If false, only the newest gets "
            "gradients."
        ),
    )


class Semantics(Settings):
    """A text encoder turns each class's name and description into a vector, with which images are compared.

    The image's side of the comparison is a semantic token: an extra ViT token, trained to match its class's vector.
    """

    enabled: bool = Field(
        default=True, description="Whether the class names and descriptions are used to train and to score."
    )
    model: str = Field(
        default="google-bert/bert-base-uncased",
        description=(
            "The text encoder, as a Hugging Face model or a folder. If it is also the backbone or the companion of "
            "`dem_sdc` (SigLIP), its own image–text scores are used instead of a semantic token."
        ),
    )
    pooling: Literal["pooler", "mean"] = Field(
        default="pooler",
        description=(
            "How a prompt becomes one vector: `pooler` takes the encoder's pooled output, and `mean` averages its "
            "tokens. SigLIP always uses its pooled output."
        ),
    )
    template: Annotated[str, Field(pattern=r"\{\}")] | None = Field(
        default=None,
        description=(
            "The prompt for a class, with `{}` in place of its name. Null means `a remote sensing image of a {}` for "
            "images seen from above (`imagery.overhead`), and `a photo of a {}` for others."
        ),
    )
    noise: NonNegativeFloat = Field(
        default=0.0,
        description=(
            "The standard deviation of Gaussian noise added to each class's text vector, to test how much the text "
            "matters."
        ),
    )
    logit_weight: NonNegativeFloat = Field(
        default=0.5,
        description=(
            "In `dem_vit`, the weight of the text score beside the visual score (DEM-ViT Eq. 15). In `dem_sdc`, it "
            "scales the text weight that calibration starts from and how far calibration moves it."
        ),
    )
    loss_weight: NonNegativeFloat = Field(
        default=0.75,
        description=(
            "The weight of the loss that pulls the semantic token towards its class's text vector, beside the "
            "classification loss (DEM-ViT Eq. 16 and 17)."
        ),
    )
    temperature: PositiveFloat = Field(
        default=2.0, description="The softmax temperature of the loss on the semantic token (DEM-ViT Eq. 14)."
    )


class Projector(Settings):
    """A projector is an MLP between the features and a cosine classifier.

    The static one trains in the base session and is then frozen. The dynamic one starts as its copy and trains later.
    """

    depth: PositiveInt = Field(default=2, description="The number of linear layers in each projector.")
    width: PositiveInt = Field(
        default=2048,
        description="The number of units in each hidden layer. In `sdc` it is also the width of the output.",
    )
    logit_scale: PositiveFloat = Field(
        default=16.0, description="The factor that turns the classifier's cosines into logits for the training loss."
    )


class PrototypeConfig(Settings):
    """The nearest class mean by cosine, on a frozen backbone's features."""

    name: Literal["prototype"] = Field(default="prototype", description="Selects this method.")
    memory_images: PositiveInt = Field(
        default=1000,
        description=(
            "The most images of each class that are used for its mean and for the covariance. They are chosen by "
            "content hash."
        ),
    )


class RidgeConfig(Settings):
    """Ridge regression from a frozen backbone's features to one-hot labels, with every class weighing the same."""

    name: Literal["ridge"] = Field(default="ridge", description="Selects this method.")
    penalty: PositiveFloat = Field(
        default=1e-3, description="The strength of the L2 penalty on the weights. The features have unit length."
    )
    memory_images: PositiveInt = Field(
        default=1000,
        description=(
            "The most images of each class that are used for its mean and for the covariance. They are chosen by "
            "content hash."
        ),
    )


class DemVitIncremental(Settings):
    schedule: Schedule = Field(
        default=Schedule(epochs=3, lr=1e-4),
        description="How each incremental session trains the experts and the semantic token on its images.",
    )
    growth: Growth = Field(default=Growth(), description="How the expert layers in the backbone's blocks grow.")


class DemVitConfig(Settings):
    """DEM-ViT: a frozen ViT with growing experts and a semantic token, under a classifier of class means."""

    name: Literal["dem_vit"] = Field(default="dem_vit", description="Selects this method.")
    experts: Experts = Field(
        default=Experts(), description="The small trainable networks that are added to the frozen backbone."
    )
    semantics: Semantics = Field(default=Semantics(), description="How the class names are used to train and to score.")
    augmentation: Augmentation = Field(
        default=Augmentation(), description="Random changes to the training images of every session."
    )
    schedule: Schedule = Field(
        default=Schedule(epochs=10, lr=1e-2),
        description="How the base session trains the experts and the semantic token.",
    )
    classifier: Literal["dot", "cosine"] = Field(
        default="cosine",
        description=(
            "How an image is compared with each class's mean and text vector: `cosine` is the cosine times 16, and "
            "`dot` is the plain dot product."
        ),
    )
    incremental: DemVitIncremental = Field(
        default=DemVitIncremental(), description="The settings that only incremental sessions read."
    )


class SdcIncremental(Settings):
    alpha: Share = Field(
        default=0.5,
        description=(
            "The dynamic projector's share of the projected feature, from the first incremental session on. The "
            "frozen static projector gives the rest (SDC Eq. 4)."
        ),
    )
    schedule: Schedule = Field(
        default=Schedule(epochs=100, optimizer="sgd", lr=0.25, weight_decay=5e-4),
        description=(
            "How each incremental session trains the dynamic projector and the classifier. Each step uses all the new "
            "images and the old classes' means, so `batch_size` has no effect."
        ),
    )


class SdcConfig(Settings):
    """SDC: train the whole network on the base classes, and afterwards only a dynamic projector and the classifier."""

    name: Literal["sdc"] = Field(default="sdc", description="Selects this method.")
    projector: Projector = Field(default=Projector(), description="The shape of the static and the dynamic projector.")
    augmentation: Augmentation = Field(
        default=Augmentation(min_area=1, translate=0.125, rotate=15, contrast=0.3, mixup=0.4, cutmix=0.4),
        description="Random changes to the training images of the base session.",
    )
    schedule: Schedule = Field(
        default=Schedule(epochs=100, batch_size=512, optimizer="sgd", lr=0.01, weight_decay=5e-4, warmup_steps=100),
        description="How the base session trains the backbone, the static projector and the classifier.",
    )
    incremental: SdcIncremental = Field(
        default=SdcIncremental(), description="The settings that only incremental sessions read."
    )


class DemSdcIncremental(Settings):
    growth: Growth = Field(
        default=Growth(max_experts=4),
        description=(
            "How the top experts, which lie above the backbone, grow. The experts inside it are frozen after the base."
        ),
    )
    alpha: Share = Field(
        default=0.5,
        description=(
            "The dynamic projector's share of the projected feature, from the first incremental session on. The "
            "frozen static projector gives the rest (SDC Eq. 4)."
        ),
    )
    schedule: Schedule = Field(
        default=Schedule(epochs=30, batch_size=256, lr=1e-3),
        description=(
            "How each incremental session trains the top experts and the dynamic projector, on feature vectors "
            "replayed from the memory."
        ),
    )
    projector_weight: NonNegativeFloat | None = Field(
        default=None,
        description=(
            "The projectors' share of the final score. Null lets each session choose it by cross-validation, which "
            "gives 0 unless they clearly help."
        ),
    )
    calibrate: bool = Field(
        default=True,
        description=(
            "Whether each incremental session tunes the calibrated head by cross-validation: its covariance "
            "shrinkage, its boost for classes with few images, and its text weight. If false, they keep their "
            "starting values."
        ),
    )


class DemSdcConfig(Settings):
    """DEM-ViT's experts and SDC's projectors, with a classifier fitted to a memory of each class's features."""

    name: Literal["dem_sdc"] = Field(default="dem_sdc", description="Selects this method.")
    companion: Backbone | None = Field(
        default=None,
        description="A second, frozen ViT whose features are used beside the backbone's. Null uses the backbone alone.",
    )
    experts: Experts = Field(
        default=Experts(),
        description="The small trainable networks in the backbone's blocks, and in one top layer above the backbone.",
    )
    semantics: Semantics = Field(
        default=Semantics(model="sentence-transformers/all-MiniLM-L6-v2", pooling="mean"),
        description="How the class names are used to train and to score.",
    )
    projector: Projector = Field(
        default=Projector(width=512, logit_scale=10), description="The shape of the static and the dynamic projector."
    )
    augmentation: Augmentation = Field(
        default=Augmentation(), description="Random changes to the training images of the base session."
    )
    schedule: Schedule = Field(
        default=Schedule(epochs=3, min_steps=30, max_steps=150, batch_size=32, lr=3e-3),
        description="How the base session trains the experts, the semantic token and the static projector.",
    )
    views: int = Field(
        default=4,
        ge=1,
        le=4,
        description=(
            "The most views of an image whose features are averaged, at one forward pass each. Images seen from above "
            "have four turns; others have two views if they may be mirrored, and otherwise one."
        ),
    )
    memory_images: PositiveInt = Field(
        default=100,
        description=(
            "The most images of each class that are used for its mean and for the covariance. They are chosen by "
            "content hash."
        ),
    )
    head: Literal["calibrated", "ridge"] = Field(
        default="calibrated",
        description=(
            "The classifier that is fitted to the memory. `calibrated` takes cosines to the class means after "
            "whitening, and adds the text and projector scores; `ridge` is ridge regression without either."
        ),
    )
    incremental: DemSdcIncremental = Field(
        default=DemSdcIncremental(), description="The settings that only incremental sessions read."
    )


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
