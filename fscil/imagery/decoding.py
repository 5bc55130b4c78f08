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
    """Decode a file to uint8 RGB, (side, side, 3). Raises `BadInput`; the caller adds the file name."""
    return to_pixels(open_image(data, imagery.bands, imagery.side), imagery)


def to_pixels(image: Image.Image | Raster, imagery: Imagery) -> Pixels:
    """Scale and resize an opened image to uint8 RGB, (side, side, 3). Raises `BadInput` if it does not fit."""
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
        # The stream has a range of its own, so a picture is scaled like a raster.
        bands_first = np.asarray(image).transpose(2, 0, 1)
        image = Raster(bands_first, np.ones((image.height, image.width), bool), band_count)
    picture = _scaled(image, imagery) if isinstance(image, Raster) else image
    return np.asarray(picture.resize((imagery.side, imagery.side), Image.Resampling.BILINEAR))


def kind_of(image: Image.Image | Raster) -> tuple[str, int]:
    """Return the image's value type and number of bands. All floating-point types count as "float"."""
    if not isinstance(image, Raster):
        return "uint8", 3
    dtype = image.values.dtype
    return "float" if dtype.kind == "f" else dtype.name, image.band_count


def _scaled(raster: Raster, imagery: Imagery) -> Image.Image:
    """Map the stream's range onto 0 to 255. Pixels without data become black, and a single band becomes grey."""
    if not raster.valid.any():
        raise BadInput("holds nothing but nodata")
    if imagery.dtype != "uint8":
        _check_range(raster.values[:, raster.valid], imagery)
    scaled = (raster.values.astype(np.float64) - imagery.low) * (255 / (imagery.high - imagery.low))
    pixels = np.where(raster.valid, scaled, 0).clip(0, 255).round().astype(np.uint8)
    three_bands = np.broadcast_to(pixels, (3, *raster.valid.shape))
    return Image.fromarray(three_bands.transpose(1, 2, 0))


def _check_range(values: NDArray[Any], imagery: Imagery) -> None:
    """Refuse values that seem to be in another unit or bit depth.

    The margins are wide, because a tile of cloud or dark water can also lie outside the stream's range.
    """
    least, median, most = (float(value) for value in np.percentile(values, (0, 50, 100)))
    span = imagery.high - imagery.low
    far_outside = not imagery.low - 4 * span <= median <= imagery.high + 4 * span
    magnitude, expected_magnitude = max(abs(least), abs(most)), max(abs(imagery.low), abs(imagery.high))
    far_too_small = least < most and magnitude < expected_magnitude / 100
    if far_outside or (far_too_small and imagery.low >= 0):  # a range with negative values can expect small ones
        raise BadInput(
            f"has values from {least:g} to {most:g}, which do not fit this stream's imagery.range "
            f"[{imagery.low:g}, {imagery.high:g}]. Export it in the units of the base images"
        )
