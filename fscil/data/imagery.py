"""Fix a stream's bands, value scale and resolution on its base batch, and hold every image to them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fscil.config import Experiment
from fscil.data.rasters import Raster, open_image
from fscil.errors import BadInput
from fscil.records import Imagery

Pixels = NDArray[np.uint8]

_NOMINAL_WHITES = (1.0, 255.0, 65535.0)


def fit_imagery(sample: Iterable[bytes], config: Experiment) -> Imagery:
    """Follow the commonest kind of image in `sample`. Unreadable ones are left for `decode` to report."""
    settings = config.imagery
    values: dict[tuple[str, int], list[NDArray[Any]]] = {}
    kinds: Counter[tuple[str, int]] = Counter()
    largest = 1
    for data in sample:
        with suppress(BadInput):
            image = open_image(data, settings.bands, None)
            kinds[_kind(image)] += 1
            largest = max(largest, *(image.valid.shape if isinstance(image, Raster) else image.size))
            if isinstance(image, Raster):
                valid = image.values[:, image.valid]
                values.setdefault(_kind(image), []).append(valid[:, :: valid.shape[1] // 4096 + 1].ravel())
    kind = max(sorted(kinds), key=kinds.__getitem__, default=("uint8", 3))
    low, high = settings.range or ((0, 255) if kind[0] == "uint8" else _value_range(np.concatenate(values[kind])))
    # Small images stay small, and are enlarged on the device.
    side = min(largest, max(round(backbone.size / backbone.crop) for backbone in config.backbones))
    # A band's number means something only among the same bands.
    band_count = kind[1] if settings.bands or kind[0] != "uint8" else None
    return Imagery(side=side, dtype=kind[0], band_count=band_count, bands=settings.bands, low=low, high=high)


def decode(data: bytes, imagery: Imagery) -> Pixels:
    """(side, side, 3), or `BadInput` with the rest of a sentence that starts with the file's name."""
    return to_pixels(open_image(data, imagery.bands, imagery.side), imagery)


def to_pixels(image: Image.Image | Raster, imagery: Imagery) -> Pixels:
    dtype, band_count = _kind(image)
    if dtype != imagery.dtype:
        raise BadInput(
            f"holds {dtype} values, but this stream's images hold {imagery.dtype}, scaled by imagery.range "
            f"[{imagery.low:g}, {imagery.high:g}]. Export it like the base images"
        )
    if imagery.band_count not in (None, band_count):
        raise BadInput(
            f"has {band_count} bands, but this stream's imagery.bands were fixed on images with {imagery.band_count}"
        )
    if not isinstance(image, Raster) and (imagery.low, imagery.high) != (0, 255):
        image = Raster(np.asarray(image).transpose(2, 0, 1), np.ones(image.size[::-1], bool), band_count)
    picture = _scaled(image, imagery) if isinstance(image, Raster) else image
    return np.asarray(picture.resize((imagery.side, imagery.side), Image.Resampling.BILINEAR))


def _kind(image: Image.Image | Raster) -> tuple[str, int]:
    if not isinstance(image, Raster):
        return "uint8", 3
    return "float" if image.values.dtype.kind == "f" else image.values.dtype.name, image.band_count


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    if not values.size:
        return 0.0, 1.0
    low, high = (float(value) for value in np.percentile(values, (0.1, 99.9)))
    for white in _NOMINAL_WHITES:  # a picture saved in a wider type gives the picture's result
        if 0 <= low < 0.3 * white and 0.6 * white <= high <= white:
            return 0.0, white
    return (low, high) if high > low else (min(low, 0.0), max(high, 1.0))


def _scaled(raster: Raster, imagery: Imagery) -> Image.Image:
    if not raster.valid.any():
        raise BadInput("holds nothing but nodata")
    if imagery.dtype != "uint8":
        _check_range(raster.values[:, raster.valid], imagery)
    scaled = (raster.values.astype(np.float64) - imagery.low) * (255 / (imagery.high - imagery.low))
    pixels = np.where(raster.valid, scaled, 0).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(np.broadcast_to(pixels, (3, *raster.valid.shape)).transpose(1, 2, 0))


def _check_range(values: NDArray[Any], imagery: Imagery) -> None:
    """Refuse another unit or bit depth, but not a tile of cloud or dark water."""
    least, median, most = (float(value) for value in np.percentile(values, (0, 50, 100)))
    span = imagery.high - imagery.low
    outside = not imagery.low - 4 * span <= median <= imagery.high + 4 * span
    shrunk = least < most and max(abs(least), abs(most)) < max(abs(imagery.low), abs(imagery.high)) / 100
    if outside or (shrunk and imagery.low >= 0):
        raise BadInput(
            f"has values from {least:g} to {most:g}, which do not fit this stream's imagery.range "
            f"[{imagery.low:g}, {imagery.high:g}]. Export it in the units of the base images"
        )
