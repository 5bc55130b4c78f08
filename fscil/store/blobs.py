"""Immutable files named by their SHA-256, shared by all streams."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from fscil.cache import cache_folder, drafting, settle, staged
from fscil.errors import Corrupt, Outage
from fscil.hashing import file_sha256
from fscil.store.objects import Store

COLLECTOR_TIMEOUT = 30.0

# A process hashes a file again only once its inode, size or change time differs.
_checksums: dict[Path, tuple[tuple[int, ...], str]] = {}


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
        path = self._folder / name
        if self.store.local:
            self._check(name, path)
        elif not _matches(name, path):
            with staged(path) as draft:
                self.check_stored(name, draft)
            _record_checksum(name, path)
        return path

    def check_stored(self, name: str, scratch: Path) -> None:
        """Read the store's own copy through, whatever is known of it. A remote one is downloaded to `scratch`."""
        path = self._folder / name if self.store.local else scratch
        _checksums.pop(path, None)
        self._check(name, path if self.store.local or self.store.download(f"blobs/{name}", path) else None)

    def put(self, suffix: str, write: Callable[[Path], object]) -> str:
        """Store the file that `write` makes, unless the store has it, and return its name."""
        with self._draft() as draft:
            write(draft)
            name = file_sha256(draft) + suffix
            self.pin([name])
            self._keep(name, draft, self._has(name))
        return name

    def put_bytes(self, contents: Mapping[str, bytes]) -> None:
        """Store several blobs at once, each under the name that `blob_name` gave it."""

        def keep(name: str) -> None:
            if not self._has(name):
                with self._draft() as draft:
                    draft.write_bytes(contents[name])
                    self._keep(name, draft, stored=False)

        self.pin(contents)
        with ThreadPoolExecutor() as pool:
            list(pool.map(keep, contents))

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """A temporary file in the folder where `fetch` looks, so that keeping it takes no copy."""
        with self.store.guard() if self.store.local else nullcontext(), drafting(self._folder) as draft:
            yield draft

    def _has(self, name: str) -> bool:
        return _matches(name, self._folder / name) if self.store.local else self.store.exists(f"blobs/{name}")

    def _keep(self, name: str, draft: Path, stored: bool) -> None:
        path = self._folder / name
        if not (stored or self.store.local):
            self.store.upload(f"blobs/{name}", draft)
        if not _matches(name, path):
            settle(draft, path)
            _record_checksum(name, path)

    @property
    def _folder(self) -> Path:
        return Path(self.store.path("blobs")) if self.store.local else cache_folder("blobs")

    def pin(self, names: Iterable[str]) -> None:
        """Keep `gc` from deleting these blobs, if they still exist when this returns."""
        assert self.writer, "only a writer pins"
        self.store.write(f"pins/{self.writer}.{uuid.uuid4().hex}", "\n".join(names).encode())
        for collector in self.store.names("collectors"):
            self._wait_for_gc(f"collectors/{collector}")

    def _wait_for_gc(self, key: str) -> None:
        """Wait until a collector's marker is gone, or has stopped changing. That needs no agreement between clocks."""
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
        state = _state(path)
    except FileNotFoundError:
        return False
    if _checksums.get(path, (None,))[0] != state:
        _checksums[path] = state, file_sha256(path)
    return _checksums[path][1] == name.partition(".")[0]


def _record_checksum(name: str, path: Path) -> None:
    """Spare a file that was just written from checked content its hashing. The cache may have dropped it already."""
    with suppress(FileNotFoundError):
        _checksums[path] = _state(path), name.partition(".")[0]


def _state(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns
