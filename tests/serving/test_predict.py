import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import rasterio
from rasterio.warp import transform

import fscil as api
from fscil.engine.encoder import Encoder
from tests.sources.test_sources import FORMS
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import TINY, encoded, files, geotiff, pixels, write
from tests.support.streams import BASE, drop

PROBES = files(BASE, 2, start=99)


@pytest.mark.parametrize("form", ["folder", "zip", "tar.gz", "parquet", "csv"])
def test_predict_reads_every_form(live, tmp_path, form):
    contents, name = FORMS[form](PROBES)
    assert sorted(row["label"] for row in fscil("predict", write(tmp_path / "in", contents) / name)) == sorted(BASE * 2)


def test_csv_columns_versions_and_formulas(live, tmp_path):
    drop(live, "one", files({"=cmd,1": "cyan"}))
    fscil("learn", "--local")
    probe = write(tmp_path, files(["cyan"], 1, start=99)) / "cyan/99.png"
    header, row = csv.reader(io.StringIO(invoke("predict", probe)[1]))
    assert header == ["path", "label", "confidence"] and row[:2] == [str(probe), "'=cmd,1"]
    (row,) = csv.DictReader(io.StringIO(invoke("predict", probe, "--version=1", "--top-k=9", "--unknown")[1]))
    assert {row["label"], row["label_2"], row["label_3"]} == set(BASE) and row["unknown"] == "true"
    assert "no model yet" in refusal("predict", probe, "--version=0")
    assert "would be overwritten" in refusal("predict", probe, "-o", probe)


def test_a_damaged_image_is_named_and_the_rest_answered(live, tmp_path):
    message, output = invoke("predict", write(tmp_path / "in", PROBES | {"bad.jpg": b"x"}), "--json")
    assert "in/bad.jpg is not a readable" in message and len(json.loads(output)) == len(PROBES)


def test_a_new_version_answers_known_images_without_embedding_them(live, tmp_path, monkeypatch):
    folder = write(tmp_path / "in", PROBES | files(["cyan"], 2, start=99))
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    fscil("predict", folder / "red", folder / "cyan")
    drop(live, "one", files(["cyan"]))
    fscil("learn", "--local")
    sizes, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, pixels: sizes.append(len(pixels)) or call(self, pixels))
    recalled = fscil("predict", folder)
    assert sizes == [4]
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "empty"))
    fresh = fscil("predict", folder)
    assert [row["label"] for row in recalled] == [Path(row["path"]).parent.name for row in fresh]
    assert [row["confidence"] for row in recalled] == pytest.approx([row["confidence"] for row in fresh], abs=1e-4)


@pytest.mark.parametrize("fault", ["unwritable", "damaged"])
def test_predicting_needs_no_cache(live, tmp_path, monkeypatch, fault):
    folder, cache = write(tmp_path / "in", PROBES), tmp_path / "cache"
    monkeypatch.setenv("FSCIL_CACHE", str(cache))
    expected = fscil("predict", folder)
    (database,) = cache.glob("features/*.sqlite")
    database.write_bytes(b"rubbish" * 99)
    monkeypatch.setenv("FSCIL_CACHE", str(database if fault == "unwritable" else cache))
    assert fscil("predict", folder) == expected


def test_predictions_do_not_fill_the_disk(live, tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FSCIL_CACHE_GB", "0.0002")
    assert len(fscil("predict", write(tmp_path / "in", copies(1500)))) == 1500
    assert 50_000 < sum(file.stat().st_size for file in tmp_path.glob("cache/features/*")) < 250_000


def copies(count, first=0):
    """Of one picture, in files that all differ."""
    return {f"{n // 100}/{n}.png": PROBES["red/99.png"] + b"%d" % n for n in range(first, first + count)}


def test_memory_does_not_grow_with_the_number_of_images(live, tmp_path):
    stream, peaks = api.open_stream(live), []
    for count in (1, 300, 1500):
        folder = write(tmp_path / str(count), copies(count, first=count))
        tracemalloc.start()
        assert sum(1 for _ in stream.predict(folder)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.fixture
def scene(tmp_path):
    """Two rows of three cells, 2 m a pixel. The last column is cut short, and one cell has no data."""
    layout = [["red", "green", "green"], ["blue", "red", "red"]]
    image = np.vstack([np.hstack([pixels(name, 99) for name in row]) for row in layout])[:, :80]
    image[32:, :32] = 0
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000), "nodata": 0}
    return write(tmp_path, {"scene.tif": geotiff(image.transpose(2, 0, 1), **place)}) / "scene.tif"


def test_a_geotiff_map_lines_up(live, scene, tmp_path):
    assert fscil("predict", scene, "--tile", 32, "-o", tmp_path / "map.tif")["cells"] == 5
    with rasterio.open(tmp_path / "map.tif") as found:
        numbers = [band[0] for band in found.sample([(500_063, 3_999_937), (500_065, 3_999_937), (500_010, 3_999_900)])]
        assert [found.tags().get(f"class_{number}") for number in numbers] == ["red", "green", None]
        assert found.crs == "EPSG:32633"


def test_a_geojson_map_lines_up(live, scene, tmp_path):
    fscil("predict", scene, "--tile", 32, "-o", tmp_path / "map.geojson")
    cells = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert [cell["properties"]["label"] for cell in cells] == ["red", "green", "green", "red", "red"]
    xs, ys = transform("EPSG:4326", "EPSG:32633", *zip(*cells[2]["geometry"]["coordinates"][0], strict=True))
    assert (min(xs), max(xs), min(ys), max(ys)) == pytest.approx((500_128, 500_160, 3_999_936, 4_000_000), abs=0.01)


def test_onnx_answers_like_predict_at_any_size(live, tmp_path):
    drop(live, "one", files(["cyan"]))
    fscil("learn", "--local")
    fscil("export", "-o", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    image = np.hstack([pixels("cyan", 99, 70), pixels("blue", 99, 70)[:, :30]])
    probabilities, index, unknown = session.run(None, {"images": image[None]})
    (row,) = fscil("predict", write(tmp_path, {"p.png": encoded(image)}) / "p.png")
    assert (classes[index[0]], unknown[0]) == (row["label"], row["unknown"])
    assert probabilities.max() == pytest.approx(row["confidence"], abs=0.01)


def test_a_stream_of_16_bit_bands_from_files_to_onnx(store, tmp_path):
    def bands(name, number):
        return np.dstack([pixels("white", number), pixels(name, number)]).astype(np.uint16) * 16

    def tiles(names, numbers):
        return {f"{name}/{n}.TIF": geotiff(bands(name, n).transpose(2, 0, 1)) for name in names for n in numbers}

    fscil("init", TINY, "--set", "imagery.bands=[4,5,6]", "--set", "method.name=ridge")
    drop(store, "base", tiles(BASE, range(10)))
    drop(store, "pictures", files(["white"]))
    drop(store, "more", tiles(["cyan"], range(5)))
    status = fscil("learn", "--local")
    assert status["classes"] == ["blue", "green", "red", "cyan"] and "imagery.bands" in status["rejected"][0]["reason"]
    assert fscil("predict", write(tmp_path / "in", tiles(["cyan"], [99])))[0]["label"] == "cyan"
    fscil("export", "-o", tmp_path / "m.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["class_index"], {"images": bands("cyan", 99)[None]})[
        0
    ] == [3]
