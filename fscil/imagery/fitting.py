"""Choose a stream's bands, value scale and resolution from its base batch."""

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

_NOMINAL_WHITES = (1.0, 255.0, 65535.0)  # white in float, 8-bit and 16-bit pictures
_SAMPLED_IMAGES = 200
_SAMPLED_PIXELS = 4096  # per image


def imagery_of(collection: Collection, base: Sequence[Sample], config: Experiment) -> Imagery:
    """Fit the imagery on a random sample of the base images. The same images always give the same sample."""
    chosen = shuffled(base, "imagery")[:_SAMPLED_IMAGES]
    return fit_imagery((collection.read(sample) for sample in chosen), config)


def fit_imagery(sample: Iterable[bytes], config: Experiment) -> Imagery:
    """Fit the imagery to the most common kind of image (value type and band count) among the files in `sample`.

    Whatever `config.imagery` sets is kept. Unreadable files are skipped here, and `decode` reports them later.
    """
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
                step = valid.shape[1] // _SAMPLED_PIXELS + 1
                values.setdefault(kind_of(image), []).append(valid[:, ::step].ravel())
    kind = max(sorted(kinds), key=kinds.__getitem__, default=("uint8", 3))  # sorted, so that ties ignore the order
    dtype, bands_in_file = kind
    low, high = settings.range or ((0, 255) if dtype == "uint8" else _value_range(np.concatenate(values[kind])))
    # Images smaller than the backbones need stay small here, and are enlarged on the device.
    needed_side = max(round(backbone.size / backbone.crop) for backbone in config.backbones)
    side = min(largest, needed_side)
    # Band 3 of a 4-band file need not be band 3 of a 13-band file, so later images must have as many bands.
    band_count = bands_in_file if settings.bands or dtype != "uint8" else None
    return Imagery(side=side, dtype=dtype, band_count=band_count, bands=settings.bands, low=low, high=high)


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    """Choose the values that become black and white. Percentiles keep a few outliers from deciding them."""
    if not values.size:
        return 0.0, 1.0
    low, high = (float(value) for value in np.percentile(values, (0.1, 99.9)))
    # Values that fill a usual range get that range, so a picture gives the same pixels when saved in a wider type.
    for white in _NOMINAL_WHITES:
        if 0 <= low < 0.3 * white and 0.6 * white <= high <= white:
            return 0.0, white
    return (low, high) if high > low else (min(low, 0.0), max(high, 1.0))
