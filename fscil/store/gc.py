"""Delete what no commit and no writer needs."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fscil.errors import Outage
from fscil.records import Record
from fscil.store.blobs import COLLECTOR_TIMEOUT
from fscil.store.objects import Store
from fscil.store.references import References

ABANDONED_AFTER_HOURS = 168


class Collection(Record):
    removed: int
    freed_bytes: int
    kept: int


def collect(store: Store, abandoned_after_hours: float = ABANDONED_AFTER_HOURS, dry_run: bool = False) -> Collection:
    """Remove what no kept version needs, and what killed writers left longer ago than `abandoned_after_hours`."""
    deadline = time.time() - abandoned_after_hours * 3600
    references = References(store)
    references.read_streams()  # the bulk, before writers are made to wait
    with _announced(store) as beat:
        doomed, pinned = {}, set()
        # Pins before commits: a writer drops its pins only after it has committed.
        for folder in ("pins", "checkpoints"):
            for name, info in _files(store, folder).items():
                if (info["LastModified"].timestamp() if "LastModified" in info else info["mtime"]) < deadline:
                    doomed[f"{folder}/{name}"] = info["size"]
                elif folder == "pins":
                    pinned.update((store.read(f"pins/{name}") or b"").decode().split())
                beat()
        references.read_streams(beat)
        needed = references.needed() | pinned
        blobs = _files(store, "blobs")
        doomed |= {f"blobs/{name}": info["size"] for name, info in blobs.items() if name not in needed}
        for encoder in store.names("features"):
            packs = needed if encoder in references.encoders else pinned
            files = _files(store, f"features/{encoder}")
            doomed |= {f"features/{encoder}/{pack}": info["size"] for pack, info in files.items() if pack not in packs}
            beat()
        doomed |= {key: stat.st_size for key, stat in store.unfinished_writes().items() if stat.st_mtime < deadline}
        for key in () if dry_run else doomed:
            beat()
            store.delete(key)
    return Collection(removed=len(doomed), freed_bytes=sum(doomed.values()), kept=len(needed & blobs.keys()))


def _files(store: Store, folder: str) -> dict[str, Any]:
    """MinIO lists an object that is being written or deleted as a folder."""
    return {name: info for name, info in store.entries(folder).items() if info["type"] == "file"}


@contextmanager
def _announced(store: Store) -> Iterator[Callable[[], None]]:
    """Make writers wait. The yielded heartbeat fails if they may already have given this collector up."""
    key = f"collectors/{uuid.uuid4().hex}"
    last = time.time()

    def beat() -> None:
        nonlocal last
        silence = time.time() - last
        if silence > COLLECTOR_TIMEOUT / 2:
            raise Outage("The store answered too slowly to collect safely. Run `fscil gc` again.")
        if silence > 1:
            last = time.time()
            store.write(key, str(last).encode())

    store.write(key, str(last).encode())
    try:
        yield beat
    finally:
        store.delete(key)
