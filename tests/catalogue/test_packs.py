import time
from contextlib import ExitStack

import numpy as np
import pytest

from fscil.catalogue.images import Images
from fscil.catalogue.packs import store_images
from fscil.imagery import pixel_cache
from fscil.imagery.decoding import decode
from fscil.records import Imagery
from fscil.sources.collection import Collection
from fscil.sources.source import Source
from fscil.store import blobs as blobs_module
from fscil.store.blobs import Blobs, writing
from fscil.store.objects import Store
from tests.support.images import files, write

IMAGERY = Imagery(side=20)


@pytest.fixture
def collection(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    with ExitStack() as stack:
        source = Source(str(write(tmp_path / "in", files(["red", "blue"], 300))), stack)
        yield Collection(source, source.labelled(), stack)


def test_each_row_has_its_own_pixels_and_nothing_is_hashed_or_decoded_again(any_store, collection, monkeypatch):
    with writing(Store(any_store)) as blobs:
        blob = store_images(blobs, collection, collection.samples, IMAGERY)
    monkeypatch.setattr(blobs_module, "file_sha256", None)
    monkeypatch.setattr(pixel_cache, "decode", None)
    expected = {sample.id: decode(collection.read(sample), IMAGERY) for sample in collection.samples}
    images = Images(blobs, list(expected), [blob] * len(expected), IMAGERY)
    assert np.array_equal(images.read(range(len(images))), list(expected.values()))


def test_an_interruption_stops_the_decoding_and_keeps_no_part_of_it(collection, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    decoded = []
    monkeypatch.setattr(Blobs, "put", interrupt)
    monkeypatch.setattr(pixel_cache, "decode", lambda *given: decoded.append(time.sleep(0.01)) or decode(*given))
    with pytest.raises(KeyboardInterrupt):
        store_images(Blobs(Store(str(tmp_path))), collection, collection.samples, IMAGERY)
    assert len(decoded) < len(collection.samples) and not list(tmp_path.glob("cache/pixels/*"))
