"""Generated images whose class is their colour, and the real sets when they are at hand."""

import io
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

TINY = str(Path(__file__).with_name("tiny.yaml"))
COLOURS = {
    "red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "yellow": (210, 210, 30),
    "cyan": (30, 210, 210), "purple": (200, 30, 200), "white": (235, 235, 235), "black": (15, 15, 15),
}  # fmt: skip


def pixels(name, number, side=32):
    seed = zlib.crc32(name.encode())
    colour = COLOURS.get(name) or np.random.default_rng(seed).integers(20, 235, 3)
    noise = np.random.default_rng([seed, number]).normal(0, 12, (side, side, 3))
    return (colour + noise).clip(0, 255).astype(np.uint8)


def encoded(array, kind="PNG", **options):
    file = io.BytesIO()
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(file, kind, **options)
    return file.getvalue()


def files(classes, count=5, start=0):
    """Relative path → bytes. `classes` are names, or a mapping from label to the colour that its images really have."""
    looks = classes if isinstance(classes, dict) and classes is not COLOURS else {name: name for name in classes}
    numbers = range(start, start + count)
    return {f"{label}/{n}.png": encoded(pixels(look, n)) for label, look in looks.items() for n in numbers}


def write(folder, contents):
    for path, data in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def geotiff(bands, **profile):
    from rasterio.io import MemoryFile

    count, height, width = bands.shape
    with MemoryFile() as file:
        with file.open(driver="GTiff", count=count, height=height, width=width, dtype=bands.dtype, **profile) as out:
            out.write(bands)
        return file.read()


def unavailable(reason):
    (pytest.fail if os.environ.get("FSCIL_TESTS_REQUIRE_ALL") else pytest.skip)(reason)


def real_data(name):
    folder = Path(os.environ.get("FSCIL_TEST_DATA", Path(__file__).parents[3] / "shared/data"), name)
    if not folder.exists():
        unavailable(f"the real images are absent: set FSCIL_TEST_DATA to a folder that holds {name}/")
    return folder
