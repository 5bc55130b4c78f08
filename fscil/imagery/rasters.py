"""Open a file as a picture (Pillow) or as a raster of measured values (rasterio)."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fscil.errors import BadInput
from fscil.sources.limits import MAX_PIXELS

_PICTURES = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS, _SAMPLES, _FORMAT, _NODATA = 258, 277, 339, 42113  # the numbers of TIFF tags
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels. Cut it into tiles, or map it with `predict --tile`"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", message="Dataset has no geotransform")


@dataclass(frozen=True)
class Raster:
    """The chosen bands of a file, in their original units.

    `values` is (3 or 1, height, width). `valid` is (height, width), and true where a pixel holds data. `band_count` is
    the number of data bands in the whole file.
    """

    values: NDArray[Any]
    valid: NDArray[np.bool_]
    band_count: int


def open_image(data: bytes, bands: tuple[int, ...] | None, wanted_side: int | None) -> Image.Image | Raster:
    """Open a file as an upright RGB picture, or as a raster if Pillow would lose values or bands, or refuse it.

    `bands` count from 1; None chooses them from the file. `wanted_side` is the size to which the caller will resize
    the image, if known. Raises `BadInput`; the caller adds the file name.
    """
    if not data:
        raise BadInput("is empty")
    try:
        picture = _open_picture(data)
        if picture is None:
            with _dataset(data) as dataset:
                return read_raster(dataset, bands)
        _check_size(*picture.size)
        if wanted_side:  # JPEG can decode a large photo at a fraction of its size
            picture.draft(None, (4 * wanted_side, 4 * wanted_side))
        return _upright_rgb(picture, bands)
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        raise BadInput(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise BadInput("is not a readable JPEG, PNG, WebP, BMP, GIF or TIFF image") from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError) as error:  # what decoders raise
        cause = str(error).partition("/vsimem/")[0]  # GDAL's name for the in-memory file means nothing to a user
        raise BadInput(f"is truncated or damaged ({cause or 'bad header'})") from error


def read_raster(dataset: Any, bands: tuple[int, ...] | None, window: Any = None) -> Raster:
    """Read `bands` from an open rasterio dataset: all of it, or only `window`."""
    width, height = (window.width, window.height) if window else (dataset.width, dataset.height)
    _check_size(width, height)
    roles = [role.name for role in dataset.colorinterp]
    data_band_count = sum(role != "alpha" for role in roles)
    chosen = list(bands or _obvious_bands(roles))
    if max(chosen) > dataset.count:
        raise BadInput(f"has {dataset.count} bands, but imagery.bands asks for band {max(chosen)}")
    if "complex" in dataset.dtypes[0]:
        raise BadInput("holds complex numbers. Convert it to amplitude")
    values = dataset.read(chosen, window=window)
    # GDAL calls the fourth of four 8-bit bands alpha even if it is near infrared. If it was asked for, it is data.
    alpha_is_data = any(roles[band - 1] == "alpha" for band in chosen)
    valid = np.isfinite(values).all(0)
    if not alpha_is_data:
        valid &= dataset.read_masks(chosen, window=window).any(0)
    if roles == ["palette"]:
        colours = dataset.colormap(1)
        table = np.array([colours.get(index, (0, 0, 0))[:3] for index in range(max(colours) + 1)], np.uint8)
        values = table[values[0]].transpose(2, 0, 1)
    return Raster(values, valid, dataset.count if alpha_is_data else data_band_count)


def _obvious_bands(roles: list[str]) -> tuple[int, ...]:
    """Choose the bands marked red, green and blue, or else the only one or three bands that are not alpha."""
    if {"red", "green", "blue"} <= set(roles):
        return tuple(roles.index(colour) + 1 for colour in ("red", "green", "blue"))
    data = tuple(index for index, role in enumerate(roles, 1) if role != "alpha")
    if len(data) not in (1, 3):
        raise BadInput(
            f"has {len(roles)} bands and does not say which are red, green and blue. "
            "Set imagery.bands when creating the stream, as in --set 'imagery.bands=[3,2,1]'"
        )
    return data


def _open_picture(data: bytes) -> Image.Image | None:
    """Open the file with Pillow, or return None if it must be read as a raster."""
    is_16_bit_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10"  # byte 24 is the bit depth
    if is_16_bit_png:  # Pillow would keep only 8 of the bits
        return None
    if not data.startswith(_TIFF_MAGIC):
        return Image.open(io.BytesIO(data), formats=_PICTURES)
    try:
        tiff: Any = Image.open(io.BytesIO(data), formats=("TIFF",))
    except UnidentifiedImageError:
        return None
    tags = tiff.tag_v2
    unsigned_8_bit = max(tags.get(_BITS, (1,))) <= 8 and set(tags.get(_FORMAT, (1,))) == {1}
    ordinary_bands = tags.get(_SAMPLES, 1) in (1, 3) or tiff.mode == "CMYK"
    return tiff if unsigned_8_bit and ordinary_bands and _NODATA not in tags else None


@contextmanager
def _dataset(data: bytes) -> Iterator[Any]:
    """Open the bytes of a TIFF or PNG file with rasterio."""
    from rasterio.io import MemoryFile

    # Naming the driver keeps GDAL from treating the bytes as a format that points at other files.
    with MemoryFile(data) as file, file.open(driver="GTiff" if data.startswith(_TIFF_MAGIC) else "PNG") as dataset:
        yield dataset


def _upright_rgb(picture: Image.Image, bands: tuple[int, ...] | None) -> Image.Image:
    """Apply the EXIF rotation, convert to RGB, and take `bands` if they are given."""
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.has_transparency_data:  # transparent pixels hold arbitrary colours, so make them white as viewers do
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if bands is None:
        return picture
    if max(bands) > 3:
        raise BadInput(f"is an ordinary picture, but imagery.bands asks for band {max(bands)}")
    three_bands = (bands * 3)[:3]  # a single band is repeated
    return Image.merge("RGB", [picture.getchannel(band - 1) for band in three_bands])


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadInput(_TOO_LARGE)
