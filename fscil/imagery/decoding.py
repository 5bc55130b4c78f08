"""Decode an image file to the bands, value scale and resolution of its stream."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fscil.errors import BadInput
from fscil.imagery.rasters import Raster, open_image
from fscil.records import Imagery

Pixels = NDArray[np.uint8]


def decode(data: bytes, imagery: Imagery) -> Pixels:
    """(side, side, 3), or `BadInput` with the rest of a sentence that starts with the file's name."""
    return to_pixels(open_image(data, imagery.bands, imagery.side), imagery)


def to_pixels(image: Image.Image | Raster, imagery: Imagery) -> Pixels:
    dtype, band_count = kind_of(image)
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


def kind_of(image: Image.Image | Raster) -> tuple[str, int]:
    if not isinstance(image, Raster):
        return "uint8", 3
    return "float" if image.values.dtype.kind == "f" else image.values.dtype.name, image.band_count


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
