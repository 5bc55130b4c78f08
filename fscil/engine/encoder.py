"""From stored pixels to feature vectors: a backbone, its adapter if any, and the views to average."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from fscil.backbones import vit
from fscil.backbones.backbone import Backbone
from fscil.engine.augment import centre, to_unit
from fscil.hashing import digest
from fscil.layers.adapter import Adapter

View = Literal["upright", "mirrored", "quarter", "half", "three-quarters"]
_TURNS: dict[View, int] = {"quarter": 1, "half": 2, "three-quarters": 3}


@dataclass(frozen=True, eq=False)
class Encoder:
    """Computes each image's feature vector as the mean over `views` of its central `crop`.

    `identity` is computed only once, so make a new encoder after the adapter has been trained.
    """

    backbone: Backbone
    crop: float
    adapter: Adapter | None = None
    views: tuple[View, ...] = ("upright",)

    @property
    def widths(self) -> list[int]:
        """The widths of `pooled`, `semantic` and `middle`, which a feature vector holds in that order. 0 if absent."""
        width = self.backbone.width
        return [width, self.adapter.text_width if self.adapter else 0, width if self.backbone.takes_experts else 0]

    @cached_property
    def identity(self) -> str:
        """A hash of everything that affects the features. Encoders with the same identity can share cached features."""
        assert self.backbone.blob, "only a frozen backbone has an identity"
        hashed = hashlib.sha256()
        for name, value in self.adapter.state_dict().items() if self.adapter else ():
            hashed.update(name.encode() + value.cpu().numpy().tobytes())
        scales = [layer.scale for layer in self.adapter.layers()] if self.adapter else []
        built = self.backbone.architecture.model_dump(exclude={"name", "revision"})
        return digest(self.backbone.blob, built, self.crop, self.views, self.widths, scales, hashed.hexdigest())

    def __call__(self, pixels: Tensor) -> Tensor:
        """The features, (n, sum of widths), of uint8 `pixels`, (n, side, side, 3)."""
        images = centre(to_unit(pixels), self.crop)
        views = torch.stack([_view(images, view) for view in self.views], 1)
        per_view = self.features(views.flatten(0, 1)).unflatten(0, (-1, len(self.views)))
        return per_view.mean(1)

    def features(self, images: Tensor) -> Tensor:
        """The features, (n, sum of widths), of `images`, (n, 3, side, side) in [0, 1], without cropping or views."""
        if not self.backbone.takes_experts:
            return self.backbone(images)
        if self.adapter:
            encoded = self.adapter(self.backbone, images)
        else:
            encoded = vit.encode(self.backbone.net, self.backbone.normalise(images))
        return torch.cat([part for part, width in zip(encoded, self.widths, strict=True) if width], 1)

    def split(self, features: Tensor) -> vit.Encoded:
        """Cut feature vectors into their three parts. An absent part has width 0."""
        return vit.Encoded(*features.split(self.widths, 1))


def _view(images: Tensor, view: View) -> Tensor:
    if view == "mirrored":
        return images.flip(3)
    for _ in range(_TURNS.get(view, 0)):
        images = images.transpose(2, 3).flip(2)
    return images
