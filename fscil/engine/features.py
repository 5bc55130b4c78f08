"""This machine's cache of embeddings, by encoder and image content."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from fscil.cache import cache_folder
from fscil.data.threads import chunks
from fscil.errors import Outage


class FeatureCache:
    """`key` must cover everything but the image that decides a feature vector."""

    def __init__(self, key: str) -> None:
        self._path = cache_folder("features") / f"{key}.sqlite"

    def read(self, ids: Sequence[str]) -> dict[str, Tensor]:
        found = {}
        with self._database() as database:
            for group in chunks(ids, 500):
                query = f"SELECT id, vector FROM features WHERE id IN ({','.join('?' * len(group))})"
                for id_, vector in database.execute(query, group):
                    found[id_] = torch.from_numpy(np.frombuffer(vector, np.float32).copy())
        return found

    def write(self, features: dict[str, Tensor]) -> None:
        with self._database() as database:
            rows = ((id_, vector.numpy().tobytes()) for id_, vector in features.items())
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS features (id TEXT PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.Error as error:
            raise Outage(f"The cache file {self._path} failed: {error}. Free some space, or delete it.") from error
