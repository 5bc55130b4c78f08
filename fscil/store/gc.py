"""Delete what no commit and no writer needs."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fscil.errors import Outage
from fscil.records import Record
from fscil.store.blobs import COLLECTOR_TIMEOUT
from fscil.store.log import Log
from fscil.store.objects import Store


class Collection(Record):
    removed: int
    freed_bytes: int
    kept: int


def collect(store: Store, abandoned_after_hours: float, dry_run: bool = False) -> Collection:
    """Remove unreferenced blobs, and what killed writers left longer ago than `abandoned_after_hours`."""
    deadline = time.time() - abandoned_after_hours * 3600
    needed: set[str] = set()
    read: set[tuple[str, int]] = set()

    def read_commits(beat: Callable[[], None]) -> None:
        for stream in store.names("streams"):
            log = Log(store, stream)
            for version in log.versions():
                if (stream, version) not in read:
                    needed.update(log.read(version).blobs())
                    read.add((stream, version))
                    beat()

    read_commits(lambda: None)  # the bulk, before writers are made to wait
    with _announced(store) as beat:
        doomed = {}
        # Pins before commits: a writer drops its pins only after it has committed.
        for folder in ("pins", "checkpoints"):
            for name, info in _files(store, folder).items():
                if (info["LastModified"].timestamp() if "LastModified" in info else info["mtime"]) < deadline:
                    doomed[f"{folder}/{name}"] = info["size"]
                elif folder == "pins":
                    needed.update((store.read(f"pins/{name}") or b"").decode().split())
                beat()
        read_commits(beat)
        blobs = _files(store, "blobs")
        doomed |= {f"blobs/{name}": info["size"] for name, info in blobs.items() if name not in needed}
        doomed |= _unfinished_writes(store, deadline)
        for key in () if dry_run else doomed:
            beat()
            store.delete(key)
    return Collection(removed=len(doomed), freed_bytes=sum(doomed.values()), kept=len(needed & blobs.keys()))


def _files(store: Store, folder: str) -> dict[str, Any]:
    """MinIO lists an object that is being written or deleted as a folder."""
    return {name: info for name, info in store.entries(folder).items() if info["type"] == "file"}


def _unfinished_writes(store: Store, deadline: float) -> dict[str, int]:
    drafts = Path(store.path("blobs")).glob(".*.tmp") if store.local else ()
    stats = {}
    for draft in drafts:
        try:
            stats[f"blobs/{draft.name}"] = draft.stat()
        except FileNotFoundError:
            continue
    return {key: stat.st_size for key, stat in stats.items() if stat.st_mtime < deadline}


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
