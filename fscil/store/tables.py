"""Read and store a `Table`: a list of rows of which each commit writes only the new ones."""

import gzip
import json
import math
import threading
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache, cached

from fscil.hashing import blob_name
from fscil.records import Commit, Segment, Table
from fscil.store.blobs import Blobs

_INLINE_BYTES = 1024  # the most that a table keeps in the commit itself
_MERGED_AT = 8  # segments of one level


def read_rows(blobs: Blobs, table: Table) -> list[Any]:
    """All rows, oldest first. They are shared between callers, and must not be changed."""
    return [*(row for blob in table.blobs() for row in read_segment(blobs, blob)), *table.rows]


@cached(LRUCache(256), key=lambda blobs, blob: (blobs.store.url, blob), lock=threading.Lock())
def read_segment(blobs: Blobs, blob: str) -> list[Any]:
    return json.loads(gzip.decompress(blobs.fetch(blob).read_bytes()))


def stored(blobs: Blobs, table: Table, inline_bytes: int = _INLINE_BYTES) -> Table:
    """The same table, with its newest rows moved to a segment if they take more than `inline_bytes`.

    Levels never rise along the list, and each has fewer than eight segments. So the list grows with the logarithm of
    the number of rows, and so does the number of times that a row is written.
    """
    rows, segments = list(table.rows), list(table.segments)
    text = _as_json(rows)
    if not rows or len(text) <= inline_bytes:
        return table
    while absorbed := _to_absorb(segments, _level(text)):
        rows = read_rows(blobs, Table(segments=tuple(segments[-absorbed:]), rows=tuple(rows)))
        text = _as_json(rows)
        del segments[-absorbed:]
    data = gzip.compress(text, compresslevel=1, mtime=0)
    name = blob_name(data, ".json.gz")
    blobs.put_bytes({name: data})
    return Table(segments=(*segments, Segment(name, _level(text))))


def with_tables_stored(blobs: Blobs, commit: Commit) -> Commit:
    """No row of the catalogue stays in a commit, which is never deleted: rows hold the paths of erasable images."""
    model = commit.model
    if model:
        base = model.base.replace(images=stored(blobs, model.base.images))
        model = model.replace(base=base, answers=stored(blobs, model.answers))
    return commit.replace(
        catalogue=stored(blobs, commit.catalogue, inline_bytes=0),
        history=stored(blobs, commit.history),
        ledger=stored(blobs, commit.ledger),
        model=model,
    )


def _to_absorb(segments: Sequence[Segment], level: int) -> int:
    """How many of the last segments a new one of that level is merged with."""
    smaller = sum(segment.level < level for segment in segments)
    peers = sum(segment.level == level for segment in segments)
    return smaller or (peers if peers + 1 >= _MERGED_AT else 0)


def _level(text: bytes) -> int:
    return int(math.log(max(1, len(text) / _INLINE_BYTES), _MERGED_AT))


def _as_json(rows: list[Any]) -> bytes:
    return json.dumps(rows, separators=(",", ":")).encode()
