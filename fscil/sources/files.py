"""List the files of a folder on any filesystem, skipping those that operating systems and GIS tools leave there."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

from fscil.errors import BadInput, FscilError, Outage
from fscil.sources.limits import MAX_FILE_BYTES
from fscil.urls import filesystem, is_local, redact

IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
# These cannot be decoded. They count as images so that the user gets a fault, instead of losing them unnoticed.
OTHER_IMAGES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".img", ".ppm", ".pgm", ".dng", ".cr2", ".nef", ".psd")
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MANIFESTS = (".csv", ".tsv")
DESCRIPTION = "description.txt"
SUCCESS = "_SUCCESS"
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "__pycache__", "icon\r"}
_SIDECARS = (".xml", ".ovr", ".msk", ".aux", ".prj", ".wld", ".tfw", ".tifw", ".jgw", ".pgw", ".md", ".txt", ".json")


@dataclass(frozen=True, slots=True)
class File:
    """A file in a folder, a bucket or an archive.

    `path` is relative to the source, with forward slashes. `arrived` is the Unix time at which the file was put there.
    `stamp` changes whenever the content may have changed. Only a remote file has `fetch`, which reads it whole.
    """

    path: str
    size: int
    open: Callable[[], IO[bytes]]
    arrived: float = 0.0
    stamp: str = ""
    fetch: Callable[[], bytes] | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def is_a(self, *suffixes: str) -> bool:
        return self.path.lower().endswith(suffixes)

    def read(self) -> bytes:
        """Return the file's bytes. Raises `BadInput`; the caller puts the file's path before the message."""
        if self.size > MAX_FILE_BYTES:
            raise BadInput(f"is larger than the limit of {MAX_FILE_BYTES >> 20:,} MB for one file")
        if self.fetch:
            return self.fetch()
        with self.open() as file:
            return file.read()


def is_litter(path: str) -> bool:
    """Whether the file, or a folder above it, is hidden or is a by-product such as `Thumbs.db`."""
    return any(part.startswith((".", "~$")) or part.lower() in _LITTER for part in path.split("/"))


def is_sidecar(file: File) -> bool:
    """Whether the file merely accompanies images, as a README or a world file does, and needs no warning."""
    known = file.is_a(*_SIDECARS) or file.name == SUCCESS or file.name.lower().startswith(("readme", "licen"))
    return known and file.name.lower() != DESCRIPTION and not file.is_a(*IMAGES)


class Location:
    """A file or folder that a user named by path or URL.

    If `confined`, links inside it are not followed, so nothing outside it is read. `shown` is the URL without
    credentials, for messages.
    """

    def __init__(self, url: str, confined: bool = False) -> None:
        self.url = url
        self.shown = redact(url)
        self.confined = confined
        self.fs, self.root = filesystem(url)

    def single_file(self) -> File | None:
        """Return the location itself if it is a file, or None if it is a folder."""
        try:
            return self.find(self.root, PurePosixPath(redact(self.root)).name)
        except FileNotFoundError:
            raise BadInput(f"{self.shown} does not exist. Check the path, or the bucket's name.") from None

    def find(self, full: str, path: str) -> File | None:
        """Return the file at the filesystem path `full`, under the name `path`, or None if it is a folder."""
        if is_local(self.url):
            return None if os.path.isdir(full) else self._local(full, path, os.stat(full))
        info = self._remotely(self.fs.info, full)
        return None if info["type"] == "directory" else self._remote(info | {"name": full}, path)

    def walk(self) -> Iterator[File]:
        """Yield every file below the folder, in a fixed order."""
        if is_local(self.url):
            yield from self._walk_local(self.root, "", frozenset())
            return
        yield from self._walk_remote(self.root)

    def child(self, name: str) -> File | list[File]:
        """Look up one entry of the folder. Return it if it is a file, all files below it if a folder, [] if gone."""
        full = f"{self.root}/{name}"
        try:
            if not is_local(self.url):
                return list(self._walk_remote(full)) or self.find(full, name) or []
            if self.confined and os.path.islink(full):
                return _link(name)
            return self.find(full, name) or list(self._walk_local(full, "", frozenset()))
        except FileNotFoundError:
            return []

    def children(self) -> dict[str, File | list[File]]:
        """What `child` gives for each entry of a remote folder, from one listing instead of one each."""
        folders: dict[str, list[File]] = defaultdict(list)
        loose = {}
        for file in self._walk_remote(self.root):
            name, _, below = file.path.partition("/")
            if below:
                folders[name].append(replace(file, path=below))
            else:
                loose[name] = file
        return {**loose, **folders}

    def _walk_remote(self, folder: str) -> Iterator[File]:
        for full, info in sorted(self._remotely(self.fs.find, folder, detail=True).items()):
            path = full.removeprefix(folder).lstrip("/")
            if path and info["type"] == "file" and not path.endswith("/") and not is_litter(path):
                yield self._remote(info, path)

    def _walk_local(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[File]:
        """Walk with `os`, because fsspec skips linked folders and people build data sets out of them.

        `above` holds the real paths of the folders being walked, which stops a loop of links.
        """
        real = folder if self.confined else os.path.realpath(folder)  # a confined walk follows no link
        if real in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if is_litter(entry.name):
                continue
            path = prefix + entry.name.encode(errors="replace").decode()  # bytes that are not UTF-8 become "?"
            # A link is looked up by path, since its entry would raise if the link is a loop.
            if self.confined and entry.is_symlink():
                yield _link(path)
            elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from self._walk_local(entry.path, f"{path}/", above | {real})
            elif os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
                yield self._local(entry.path, path, entry.stat())
            elif os.path.lexists(entry):
                yield File(path, 0, partial(_refuse, "is a broken link or not a regular file"), stamp="special")

    def _local(self, full: str, path: str, stat: os.stat_result) -> File:
        # `mv` and `cp -p` keep the modification time, so only the change time says when the file arrived.
        return File(path, stat.st_size, lambda: open(full, "rb"), stat.st_ctime, str(stat.st_mtime_ns))

    def _remote(self, info: dict[str, Any], path: str) -> File:
        arrived = info["LastModified"].timestamp() if "LastModified" in info else 0.0
        opener = partial(self._remotely, self.fs.open, info["name"], "rb")
        fetch = partial(self._remotely, self.fs.cat_file, info["name"])
        return File(path, info["size"] or 0, opener, arrived, str(info.get("ETag", arrived)), fetch)

    def _remotely(self, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a remote filesystem, and report any failure other than a missing file as an `Outage`."""
        try:
            return call(*args, **options)
        except (FileNotFoundError, FscilError):
            raise
        except Exception as error:  # each filesystem has exceptions of its own
            raise Outage(
                f"Cannot read {self.shown}: {redact(str(error))}. Check its address and credentials."
            ) from error


def _link(path: str) -> File:
    """Stand in for a link that must not be followed. Reading it raises `BadInput`."""
    return File(path, 0, partial(_refuse, "is a link, which an inbox does not follow"), stamp="link")


def _refuse(reason: str) -> IO[bytes]:
    raise BadInput(reason)
