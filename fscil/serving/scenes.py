"""Tile a georeferenced scene, and write a class map that lines up with it."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from more_itertools import chunked
from rasterio.errors import RasterioError
from rasterio.warp import transform_geom
from rasterio.windows import Window

from fscil.cache import staged
from fscil.console import progress
from fscil.errors import BadInput, FscilError
from fscil.imagery.decoding import Pixels, to_pixels
from fscil.imagery.rasters import read_raster
from fscil.serving.prediction import Prediction
from fscil.serving.predictor import Predictor
from fscil.urls import filesystem, is_local, redact

Cell = tuple[int, int]

_MOSTLY_EMPTY = 0.5


def map_scene(predictor: Predictor, url: str, tile: int, output: Path) -> int:
    """Write one cell per `tile` × `tile` pixels, and return how many got a class."""
    write = {".tif": _geotiff, ".tiff": _geotiff, ".geojson": _geojson, ".json": _geojson}.get(output.suffix.lower())
    if write is None:
        raise FscilError(f"--output {output} must end in .tif or .geojson to hold a class map.")
    fs, path = filesystem(url)
    try:
        with rasterio.open(path, driver="GTiff", opener=None if is_local(url) else fs) as scene:
            if scene.crs is None:
                raise BadInput("has no coordinate system, so a map of it would line up with nothing")
            with staged(output) as draft:
                return write(scene, tile, _classified(predictor, scene, tile), predictor, draft)
    except BadInput as error:
        raise BadInput(f"{redact(url)} {error}.") from error
    except RasterioError as error:
        raise BadInput(f"{redact(url)} is not a readable GeoTIFF ({redact(str(error))}).") from error


def _shape(scene: Any, tile: int) -> tuple[int, int]:
    return math.ceil(scene.height / tile), math.ceil(scene.width / tile)


def _classified(predictor: Predictor, scene: Any, tile: int) -> Iterator[tuple[Cell, Prediction]]:
    imagery, (rows, columns) = predictor.model.imagery, _shape(scene, tile)
    width, height = min(tile, scene.width), min(tile, scene.height)

    def tiles() -> Iterator[tuple[Cell, Pixels]]:
        with progress("map", rows * columns) as advance:
            for row, column in itertools.product(range(rows), range(columns)):
                # A cell cut by the scene's edge is judged by the last whole tile, which has the trained scale.
                window = Window(
                    min(column * tile, scene.width - width), min(row * tile, scene.height - height), width, height
                )
                raster = read_raster(scene, imagery.bands, window)
                if raster.valid.mean() >= _MOSTLY_EMPTY:
                    yield (row, column), to_pixels(raster, imagery)
                advance(1)

    for batch in chunked(tiles(), predictor.batch_size):
        cells = [cell for cell, _ in batch]
        yield from zip(cells, predictor.answer([""] * len(batch), [pixels for _, pixels in batch]), strict=True)


def _geotiff(scene: Any, tile: int, cells: Iterator[tuple[Cell, Prediction]], predictor: Predictor, path: Path) -> int:
    numbers = dict(zip(predictor.model.classes, predictor.model.numbers, strict=True))
    height, width = _shape(scene, tile)
    bands = np.zeros((3, height, width), np.uint16)
    for (row, column), prediction in cells:
        bands[:, row, column] = (
            numbers[prediction.label],
            max(1, round(100 * prediction.confidence)),
            1 + prediction.unknown,
        )
    place = {"crs": scene.crs, "transform": scene.transform * rasterio.Affine.scale(tile)}
    with rasterio.open(
        path, "w", "GTiff", width, height, 3, dtype="uint16", nodata=0, compress="deflate", **place
    ) as out:
        out.write(bands)
        out.descriptions = ("class", "confidence in percent", "1 known, 2 unknown")
        out.update_tags(
            fscil_version=predictor.version, **{f"class_{number}": name for name, number in numbers.items()}
        )
    return int(np.count_nonzero(bands[0]))


def _geojson(scene: Any, tile: int, cells: Iterator[tuple[Cell, Prediction]], predictor: Predictor, path: Path) -> int:
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for count, ((row, column), prediction) in enumerate(cells, 1):
            left, top = column * tile, row * tile
            right, bottom = min(left + tile, scene.width), min(top + tile, scene.height)
            ring = [
                scene.transform * corner
                for corner in ((left, top), (left, bottom), (right, bottom), (right, top), (left, top))
            ]
            feature = {
                "type": "Feature",
                "geometry": transform_geom(scene.crs, "EPSG:4326", {"type": "Polygon", "coordinates": [ring]}),
                "properties": prediction.model_dump(exclude={"path", "top"}),
            }
            file.write(("\n" if count == 1 else ",\n") + json.dumps(feature, ensure_ascii=False))
        file.write("\n]}\n")
    return count
