"""The features of images that this machine has embedded before, for training or for an earlier prediction."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from fscil.cache import trim_cache
from fscil.engine.device import Device
from fscil.engine.encoder import Encoder
from fscil.engine.features import FeatureCache
from fscil.errors import Outage
from fscil.records import Imagery


class FeatureLookup:
    """Vectors of all `encoders`, side by side. Predicting needs no cache, so one that fails is passed over."""

    def __init__(self, encoders: Sequence[Encoder], imagery: Imagery, device: Device) -> None:
        self._widths = [sum(encoder.widths) for encoder in encoders]
        self._caches: list[FeatureCache] = []
        with suppress(OSError):
            trim_cache()
            self._caches = [FeatureCache(encoder, imagery, device) for encoder in encoders]

    def find(self, id_: str) -> Tensor | None:
        with suppress(Outage, KeyError):
            return torch.cat([cache.read([id_])[id_] for cache in self._caches]) if self._caches else None
        return None

    def keep(self, ids: Sequence[str], features: Tensor) -> None:
        with suppress(Outage):
            for cache, vectors in zip(self._caches, features.split(self._widths, 1), strict=False):
                cache.write(ids, vectors)
