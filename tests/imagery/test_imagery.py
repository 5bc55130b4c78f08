import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.io import MemoryFile

from fscil.config import load_experiment
from fscil.errors import BadInput
from fscil.imagery.decoding import decode
from fscil.imagery.fitting import fit_imagery
from fscil.records import Imagery
from tests.support.images import TINY, encoded, geotiff, real_data

_ROWS, _COLUMNS = np.mgrid[:32, :32]
CLEAN = np.stack([_ROWS * 8, _COLUMNS * 8, 255 - _ROWS * 4], 2).astype(np.uint8)
PICTURE, PLANES = Image.fromarray(CLEAN), CLEAN.transpose(2, 0, 1)
QUANTISED = np.abs(np.asarray(PICTURE.quantize(256).convert("RGB")).astype(int) - CLEAN).max()
GREY = np.asarray(PICTURE.convert("L"))


def through_own_stream(data, **settings):
    config = load_experiment(TINY, {f"imagery.{key}": value for key, value in settings.items()})
    return decode(data, fit_imagery([data], config)).astype(int)


def rotated_with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE.rotate(90), "JPEG", quality=100, subsampling=0, exif=exif)


def png16():
    with MemoryFile() as file:
        with file.open(driver="PNG", count=3, height=32, width=32, dtype="uint16") as out:
            out.write(PLANES.astype(np.uint16) * 257)
        return file.read()


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (lambda: encoded(PICTURE, "BMP"), 0),
        (lambda: encoded(PICTURE, "WEBP", lossless=True), 0),
        (lambda: encoded(PICTURE, "TIFF", compression="tiff_lzw"), 0),
        (lambda: encoded(PICTURE.convert("RGBA")), 0),
        (lambda: encoded(PICTURE.convert("RGBA"), "TIFF"), 0),
        (lambda: encoded(PICTURE.convert("CMYK"), "TIFF"), 0),
        (lambda: encoded(PICTURE.convert("CMYK"), "JPEG", quality=100), 3),
        (lambda: encoded(PICTURE.quantize(256)), QUANTISED),
        (lambda: encoded(PICTURE.quantize(256), "TIFF"), QUANTISED),
        (lambda: encoded(PICTURE.resize((128, 64), Image.Resampling.NEAREST)), 3),
        (rotated_with_exif, 3),
        (png16, 0),
        (lambda: geotiff(PLANES.astype(np.uint16) * 257), 0),
        (lambda: geotiff(PLANES.astype(np.float32) / 255), 0),
        (lambda: geotiff(PLANES, nodata=1), 0),
        (lambda: geotiff(PLANES, interleave="band", tiled=True, blockxsize=16, blockysize=16), 0),
    ],
)
def test_every_encoding_gives_the_clean_pixels(make, tolerance):
    assert np.abs(through_own_stream(make()) - CLEAN).max() <= tolerance


@pytest.mark.parametrize("make", [lambda: encoded(GREY), lambda: encoded(GREY.astype(np.uint16) * 257)])
def test_grey(make):
    assert (through_own_stream(make(), range=[0, 65535] if make()[24] == 16 else None) == GREY[..., None]).all()


def test_transparency_hides_the_colours_under_it():
    hidden = np.dstack([CLEAN, np.zeros((32, 32), np.uint8)])
    assert (through_own_stream(encoded(hidden)) == 255).all()


def test_many_bands_need_a_choice():
    data = geotiff(np.concatenate([PLANES[::-1], PLANES]), photometric="minisblack")
    with pytest.raises(BadInput, match=r"6 bands.*imagery\.bands"):
        through_own_stream(data)
    assert (through_own_stream(data, bands=[3, 2, 1]) == CLEAN).all()


def test_near_infrared_that_gdal_calls_alpha_is_not_a_mask():
    infrared = np.where(_ROWS < 4, 0, _ROWS * 3).astype(np.uint8)[None]
    data = geotiff(np.concatenate([PLANES, infrared]))
    assert (through_own_stream(data, bands=[4, 1, 2])[..., 0] == infrared[0]).all()
    assert (through_own_stream(data)[4:] == CLEAN[4:]).all()


def test_nodata_does_not_stretch_the_scale():
    values = PLANES.astype(np.float32) * 10
    marked = np.where(_ROWS == 7, -9999, values).astype(np.float32)
    found = through_own_stream(geotiff(marked, nodata=-9999))
    assert (found[7] == 0).all() and np.abs(found[8:] - CLEAN[8:]).max() <= 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: encoded(PICTURE), "holds uint8 values"),
        (lambda: geotiff(PLANES.astype(np.float32)), "holds float values"),
        (lambda: geotiff(PLANES[:1].astype(np.uint16)), "has 1 bands"),
        (lambda: geotiff(PLANES.astype(np.uint16) * 257), r"do not fit this stream's imagery\.range"),
        (lambda: geotiff(PLANES.astype(np.uint16) // 16), r"do not fit this stream's imagery\.range"),
    ],
)
def test_a_later_image_must_fit_the_stream(data, message):
    imagery = fit_imagery([geotiff(PLANES.astype(np.uint16) * 12)], load_experiment(TINY))
    assert decode(geotiff(PLANES.astype(np.uint16) * 6), imagery).max() == pytest.approx(128, abs=2)
    with pytest.raises(BadInput, match=message):
        decode(data(), imagery)


def test_too_many_pixels_are_refused_from_the_header():
    png = bytearray(encoded(PICTURE))
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(BadInput, match="limit of 64,000,000 pixels"):
        decode(bytes(png), Imagery(side=32))


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "TIFF", "16-bit"]), st.floats(0.01, 0.9))
def test_a_truncated_file_is_never_taken_for_an_image(kind, share):
    data = geotiff(PLANES.astype(np.uint16)) if kind == "16-bit" else encoded(PICTURE, kind)
    with pytest.raises(BadInput):
        through_own_stream(data[: int(share * (len(data) - 40)) + 1])


@pytest.mark.parametrize(
    "name", ["airplane55.tif", "rgb.tif", "RGBA.uint16.tif", "scene_band1.tif", "cog_nodata_nan.tif", "L7_ETMs.tif"]
)
def test_real_rasters_come_out_neither_white_nor_black(name):
    found = through_own_stream((real_data("tiff") / name).read_bytes(), bands=[3, 2, 1] if "L7" in name else None)
    assert 5 < found.mean() < 245 and found.std() > 5
