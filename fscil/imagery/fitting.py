"""Fix a stream's bands, value scale and resolution on its base batch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fscil.config import Experiment
from fscil.errors import BadInput
from fscil.imagery.decoding import kind_of
from fscil.imagery.rasters import Raster, open_image
from fscil.records import Imagery
from fscil.sources.collection import Collection, Sample, shuffled

_NOMINAL_WHITES = (1.0, 255.0, 65535.0)
_IMAGERY_SAMPLE = 200


def imagery_of(collection: Collection, base: Sequence[Sample], config: Experiment) -> Imagery:
    return fit_imagery((collection.read(sample) for sample in shuffled(base, "imagery")[:_IMAGERY_SAMPLE]), config)


def fit_imagery(sample: Iterable[bytes], config: Experiment) -> Imagery:
    """Follow the commonest kind of image in `sample`. Unreadable ones are left for `decode` to report."""
    settings = config.imagery
    values: dict[tuple[str, int], list[NDArray[Any]]] = {}
    kinds: Counter[tuple[str, int]] = Counter()
    largest = 1
    for data in sample:
        with suppress(BadInput):
            image = open_image(data, settings.bands, None)
            kinds[kind_of(image)] += 1
            largest = max(largest, *(image.valid.shape if isinstance(image, Raster) else image.size))
            if isinstance(image, Raster):
                valid = image.values[:, image.valid]
                values.setdefault(kind_of(image), []).append(valid[:, :: valid.shape[1] // 4096 + 1].ravel())
    kind = max(sorted(kinds), key=kinds.__getitem__, default=("uint8", 3))
    low, high = settings.range or ((0, 255) if kind[0] == "uint8" else _value_range(np.concatenate(values[kind])))
    # Small images stay small, and are enlarged on the device.
    side = min(largest, max(round(backbone.size / backbone.crop) for backbone in config.backbones))
    # A band's number means something only among the same bands.
    band_count = kind[1] if settings.bands or kind[0] != "uint8" else None
    return Imagery(side=side, dtype=kind[0], band_count=band_count, bands=settings.bands, low=low, high=high)


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    if not values.size:
        return 0.0, 1.0
    low, high = (float(value) for value in np.percentile(values, (0.1, 99.9)))
    for white in _NOMINAL_WHITES:  # a picture saved in a wider type gives the picture's result
        if 0 <= low < 0.3 * white and 0.6 * white <= high <= white:
            return 0.0, white
    return (low, high) if high > low else (min(low, 0.0), max(high, 1.0))
