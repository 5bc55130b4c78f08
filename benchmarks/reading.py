"""List, read, hash, decode, resize and store, beside Pillow working from memory on all cores."""

import io
import shutil
import statistics
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.harness import Bench, seconds
from fscil import switches
from fscil.catalogue.packs import store_images
from fscil.records import Imagery
from fscil.sources.collection import Collection
from fscil.sources.source import Source
from fscil.sources.threads import CORES
from fscil.store.blobs import writing
from fscil.store.objects import Store

SIDE, ROUNDS = 224, 7


def reading(bench: Bench) -> dict[str, Any]:
    data = bench.images(21, 100)
    files = {str(path.relative_to(data)): path.read_bytes() for path in data.glob("*/*")}

    def pillow(resize: bool) -> float:
        def decode(content: bytes) -> int:
            image = Image.open(io.BytesIO(content))
            return len((image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) if resize else image).tobytes())

        with ThreadPoolExecutor(CORES) as pool:
            return seconds(lambda: sum(pool.map(decode, files.values())))

    def shares(source: str, stores: str) -> dict[str, float]:
        """Medians over rounds, each with its own baselines, an empty cache and an empty store."""
        rounds = []
        for _ in range(ROUNDS):
            store = Store(f"{stores}/{uuid.uuid4().hex}")
            with tempfile.TemporaryDirectory(dir=bench.folder) as cache, switches.environment({"FSCIL_CACHE": cache}):
                took = seconds(lambda store=store: _ingest(source, store))
            store.fs.rm(store.path("blobs"), recursive=True)
            rounds.append((len(files) / took, pillow(True) / took, pillow(False) / took))
        names = ("images_per_second", "share_of_decoding_and_resizing", "share_of_decoding_alone")
        return dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    found = {"disk": shares(str(data), str(bench.folder))}
    if shutil.which("minio"):
        from tests.support.services import Minio

        server = Minio(bench.folder)
        with switches.environment(server.environment), ExitStack() as stack:
            stack.callback(server.stop)
            bucket = Store(server.bucket())
            bucket.fs.pipe({bucket.path(f"files/{name}"): content for name, content in files.items()}, batch_size=16)
            bucket.upload("all.zip", Path(shutil.make_archive(str(bench.folder / "all"), "zip", data)))
            found["minio_files"] = shares(f"{bucket.url}/files", bucket.url)
            found["minio_zip"] = shares(f"{bucket.url}/all.zip", bucket.url)
    return found


def _ingest(url: str, store: Store) -> None:
    with writing(store) as blobs, ExitStack() as stack:
        source = Source(url, stack)
        collection = Collection(source, source.labelled(), stack)
        store_images(blobs, collection, collection.samples, Imagery(side=SIDE))
