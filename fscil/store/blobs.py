"""Immutable files named by their SHA-256, shared by all streams."""

import hashlib
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from fscil.cache import cache_folder, staged
from fscil.errors import Corrupt, Outage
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
        path = self._local_path(name)
        if self.store.local:
            self._check(name, path)
        elif not _matches(name, path):
            with staged(path) as draft:
                self.check_stored(name, draft)
            _vouch(name, path)
        return path

    def check_stored(self, name: str, scratch: Path) -> None:
        """Read the store's own copy through, whatever is known of it. A remote one is downloaded to `scratch`."""
        path = self._local_path(name) if self.store.local else scratch
        _checksums.pop(path, None)
        self._check(name, path if self.store.local or self.store.download(f"blobs/{name}", path) else None)

    def put(self, suffix: str, write: Callable[[Path], object]) -> str:
        """Store the file that `write` makes, unless the store has it, and return its name."""
        with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder:
            draft = Path(folder, "blob")
            write(draft)
            name = _sha256(draft) + suffix
            self.pin([name])
            self._keep(name, partial(self.store.upload, file=draft), draft.replace)
        return name

    def put_bytes(self, contents: Mapping[str, bytes]) -> None:
        """Store several blobs at once, each under the name that `blob_name` gave it."""

        def keep(name: str) -> None:
            def cache(path: Path) -> None:
                with staged(path) as draft:
                    draft.write_bytes(contents[name])

            self._keep(name, partial(self.store.write, data=contents[name]), cache)

        self.pin(contents)
        with ThreadPoolExecutor() as pool:
            list(pool.map(keep, contents))

    def _keep(self, name: str, send: Callable[[str], object], cache: Callable[[Path], object]) -> None:
        key, path = f"blobs/{name}", self._local_path(name)
        at_hand = _matches(name, path)
        if not (at_hand if self.store.local else self.store.exists(key)):
            send(key)
        if not at_hand:
            if not self.store.local:
                cache(path)
            _vouch(name, path)

    def _local_path(self, name: str) -> Path:
        return Path(self.store.path(f"blobs/{name}")) if self.store.local else cache_folder("blobs") / name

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


def blob_name(data: bytes, suffix: str) -> str:
    return hashlib.sha256(data).hexdigest() + suffix


def _matches(name: str, path: Path) -> bool:
    try:
        state = _state(path)
    except FileNotFoundError:
        return False
    if _checksums.get(path, (None,))[0] != state:
        _checksums[path] = state, _sha256(path)
    return _checksums[path][1] == name.partition(".")[0]


def _vouch(name: str, path: Path) -> None:
    """For a file just written from checked content. Another process may already have trimmed it from the cache."""
    with suppress(FileNotFoundError):
        _checksums[path] = _state(path), name.partition(".")[0]


def _state(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
