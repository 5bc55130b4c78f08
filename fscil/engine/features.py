"""Where feature vectors are kept, by encoder and image id: in this machine's cache, and in the store."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from fscil.cache import cache_bytes, cache_folder
from fscil.catalogue.features import add_features, read_features
from fscil.engine.device import Device
from fscil.engine.encoder import Encoder
from fscil.errors import Outage
from fscil.hashing import digest
from fscil.records import Imagery
from fscil.sources.threads import threaded
from fscil.store.objects import Store
from fscil.version import VERSION

_REVISION = 1  # raise it with any change to the vector that an image and an encoder give


class FeatureCache:
    """One encoder's vectors. The oldest make way once they fill half of the cache's size."""

    def __init__(self, encoder: Encoder, imagery: Imagery, device: Device) -> None:
        key = digest(VERSION, device.name, imagery.model_dump(), encoder.identity)
        self._capacity = int(cache_bytes() / 2 / (4 * sum(encoder.widths)))
        self._path = cache_folder("features") / f"{key}.sqlite"

    def read(self, ids: Sequence[str]) -> dict[str, Tensor]:
        found = {}
        with self._database() as database:
            for group in chunked(ids, 500):
                query = f"SELECT id, vector FROM features WHERE id IN ({','.join('?' * len(group))})"
                for id_, vector in database.execute(query, group):
                    found[id_] = _vector(vector)
        return found

    def write(self, ids: Sequence[str], vectors: Tensor) -> None:
        with self._database() as database:
            rows = zip(ids, (vector.tobytes() for vector in vectors.numpy()), strict=True)
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
            database.execute(
                "DELETE FROM features WHERE rowid <= (SELECT MAX(rowid) FROM features) - ?", [self._capacity]
            )

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS features (id TEXT PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.Error as error:
            raise Outage(f"The cache file {self._path} failed: {error}. Free some space, or delete it.") from error


class FeatureStore:
    """The vectors of a stream's images, shared by all machines. With `precision` auto, any device's will do."""

    def __init__(self, store: Store, imagery: Imagery, precision: str) -> None:
        self._store, self._imagery, self._precision = store, imagery, precision

    def folder(self, encoder: Encoder) -> str:
        return digest(_REVISION, self._precision, self._imagery.model_dump(), encoder.identity)

    def read(self, encoder: Encoder, packs: Mapping[str, str]) -> dict[str, Tensor]:
        """The vectors that the store has of some images. `packs` gives the pack of each one's id."""
        folder = self.folder(encoder)
        files = threaded(lambda pack: read_features(self._store, folder, pack), set(packs.values()), 8, chunk=1)
        return {id_: _vector(vector) for file in files for id_, vector in file.items() if id_ in packs}

    def write(self, encoder: Encoder, packs: Mapping[str, str], vectors: Mapping[str, Tensor]) -> None:
        by_pack: dict[str, dict[str, bytes]] = defaultdict(dict)
        for id_, vector in vectors.items():
            by_pack[packs[id_]][id_] = vector.numpy().tobytes()
        for pack, own in by_pack.items():
            add_features(self._store, self.folder(encoder), pack, own)


def _vector(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.float32).copy())
