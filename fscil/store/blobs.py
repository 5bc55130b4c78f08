"""Immutable files named by their SHA-256, shared by all streams."""

import hashlib
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from fscil.cache import cache_folder, staged
from fscil.errors import Corrupt, Outage
from fscil.store.objects import Store

COLLECTOR_TIMEOUT = 30.0


class Blobs:
    """Reads checked blobs; with a `writer`, also pins and writes them.

    A writer pins a blob, then waits until no collector runs, and only then looks whether the blob exists. A collector
    announces itself before it reads the pins. So one of the two always sees the other.
    """

    def __init__(self, store: Store, writer: str | None = None) -> None:
        self.store = store
        self.writer = writer

    def fetch(self, name: str) -> Path:
        """A local file whose content matches `name`."""
        if self.store.local:
            path = Path(self.store.path(f"blobs/{name}"))
            self._check(name, path)
            return path
        path = cache_folder("blobs") / name
        if not _matches(name, path):
            with staged(path) as draft:
                self.check_stored(name, draft)
        return path

    def check_stored(self, name: str, scratch: Path) -> None:
        """Check the store's own copy, whatever the cache holds. A remote one is downloaded to `scratch`."""
        if self.store.local:
            self.fetch(name)
        else:
            self._check(name, scratch if self.store.download(f"blobs/{name}", scratch) else None)

    def put(self, suffix: str, write: Callable[[Path], object]) -> str:
        """Store the file that `write` makes, unless the store has it, and return its name."""
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
            draft = Path(folder, "blob")
            write(draft)
            name = _sha256(draft) + suffix
            self.pin([name])
            key = f"blobs/{name}"
            intact = _matches(name, Path(self.store.path(key))) if self.store.local else self.store.exists(key)
            if not intact:
                self.store.upload(key, draft)
            if not self.store.local:
                draft.replace(cache_folder("blobs") / name)
        return name

    def pin(self, names: Iterable[str]) -> None:
        assert self.writer, "only a writer pins"
        self.store.write(f"pins/{self.writer}.{uuid.uuid4().hex}", "\n".join(names).encode())
        for collector in self.store.names("collectors"):
            self._outwait(f"collectors/{collector}")

    def _outwait(self, key: str) -> None:
        """A live collector keeps changing its marker. Watching for that needs no agreement between clocks."""
        last, since = None, time.monotonic()
        while (beat := self.store.read(key)) is not None:
            if beat != last:
                last, since = beat, time.monotonic()
            elif time.monotonic() - since > COLLECTOR_TIMEOUT:
                self.store.delete(key)
            time.sleep(0.05)

    def _check(self, name: str, path: Path | None) -> None:
        if path is None or not _matches(name, path):
            state = "does not match its checksum" if path and path.exists() else "is missing"
            raise Corrupt(
                f"{self.store.url}/blobs/{name} {state}. Restore it from a backup; `fscil verify` lists the versions "
                "that need it."
            )


@contextmanager
def writing(store: Store) -> Iterator[Blobs]:
    """A writer whose blobs are safe from `gc` until the block ends."""
    blobs = Blobs(store, uuid.uuid4().hex)
    try:
        yield blobs
    finally:
        with suppress(Outage):  # pins that stay behind expire
            for name in store.names("pins"):
                if name.startswith(f"{blobs.writer}."):
                    store.delete(f"pins/{name}")


def _matches(name: str, path: Path) -> bool:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return False
    return _remembered_sha256(path, stat.st_ino, stat.st_size, stat.st_ctime_ns) == name.partition(".")[0]


@lru_cache(maxsize=4096)
def _remembered_sha256(path: Path, *_state: int) -> str:
    return _sha256(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
