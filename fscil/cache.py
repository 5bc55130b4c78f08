"""This machine's cache of blobs, decoded pixels and features. Any file in it may be deleted at any time."""

import mmap
import os
import re
import shutil
import sqlite3
import time
import uuid
from collections.abc import Collection, Container, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from fscil.hashing import ID_LENGTH, digest

_EVICTABLE = ("blobs", "pixels", "features", "checked")


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fscil")
    return Path(os.environ.get("FSCIL_CACHE") or default).expanduser().absolute()


def cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_bytes() -> float:
    return float(os.environ.get("FSCIL_CACHE_GB", 20)) * 1e9


def machine_lock(*subject: object) -> FileLock:
    """Stops processes of one machine from doing the same work at once. The kernel frees it when its holder dies."""
    return FileLock(cache_folder("locks") / digest(*subject))


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `target` in one step if the block succeeds."""
    with drafting(target.parent) as draft:
        yield draft
        settle(draft, target)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a hidden path in `folder`. What is still there when the block ends is deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def settle(draft: Path, target: Path) -> None:
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    draft.replace(target)


def forget_images(ids: Collection[str], kept_blobs: Container[str]) -> None:
    """Delete all that the cache may hold of these images. Decoded pixels are not filed by image, so all of them go."""
    stale_blobs = (path for path in cache_folder("blobs").glob("[!.]*") if path.name not in kept_blobs)
    unfinished = (*cache_folder("tmp").rglob("*"), *cache_folder("blobs").glob(".*"))
    for path in (
        *cache_folder("pixels").iterdir(),
        *stale_blobs,
        *(path for path in unfinished if mentions(path, ids)),
    ):
        path.unlink(missing_ok=True)
    for path in cache_folder("features").glob("*.sqlite"):
        if mentions(path, ids):  # in a row, or in a page that was freed but not overwritten
            try:
                with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
                    database.execute("BEGIN")
                    database.executemany("DELETE FROM features WHERE id = ?", [(id_,) for id_ in ids])
                    database.executescript("COMMIT; VACUUM")
            except sqlite3.Error:
                path.unlink(missing_ok=True)


def mentions(path: Path, ids: Container[str]) -> bool:
    """Whether a file holds any of these image ids. Packs and feature files have them as plain text."""
    with (
        suppress(FileNotFoundError, IsADirectoryError, ValueError),  # the last for an empty file
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        # One pass however many ids there are. The bytes beside an id may happen to be hex digits too.
        runs = (run.decode() for run in re.findall(rb"[0-9a-f]{%d,}" % ID_LENGTH, content))
        return any(run[start : start + ID_LENGTH] in ids for run in runs for start in range(len(run) - ID_LENGTH + 1))
    return False


def trim_cache() -> None:
    """Delete the least recently used files beyond `FSCIL_CACHE_GB`. Call it between jobs."""
    room = cache_bytes()
    for litter in (*cache_folder("tmp").iterdir(), *cache_root().glob("*/.*.tmp")):  # of processes that were killed
        with suppress(FileNotFoundError):
            if litter.stat().st_mtime < time.time() - 24 * 3600:
                (shutil.rmtree if litter.is_dir() else os.unlink)(litter)
    files = []
    for kind in _EVICTABLE:
        for path in cache_folder(kind).glob("[!.]*"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                files.append((max(stat.st_atime, stat.st_mtime), stat.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
