"""This machine's cache of embeddings, by encoder and image content."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from fscil.cache import cache_bytes, cache_folder
from fscil.engine.device import Device
from fscil.engine.encoder import Encoder
from fscil.errors import Outage
from fscil.hashing import digest
from fscil.records import Imagery
from fscil.version import VERSION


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
                    found[id_] = torch.from_numpy(np.frombuffer(vector, np.float32).copy())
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
