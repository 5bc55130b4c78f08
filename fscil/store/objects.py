"""Keys and bytes under one root, on a local folder or an object store, with the same guarantees on both."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fscil.cache import staged
from fscil.errors import FscilError, Outage
from fscil.urls import absolute, filesystem, in_parallel, is_local, redact, refuse_credentials


class Store:
    """A reader sees an object whole or not at all. Failures of the storage itself are raised as `Outage`."""

    def __init__(self, url: str) -> None:
        refuse_credentials(url)
        self.url = absolute(url)
        self.local = is_local(url)
        self.fs, self._root = filesystem(self.url)

    def path(self, key: str) -> str:
        return f"{self._root}/{key}"

    def read(self, key: str) -> bytes | None:
        with self.guard(), suppress(FileNotFoundError):
            return self.fs.cat_file(self.path(key))
        return None

    def exists(self, key: str) -> bool:
        with self.guard(), suppress(FileNotFoundError):
            return bool(self.fs.info(self.path(key)))
        return False

    def entries(self, folder: str) -> dict[str, dict[str, Any]]:
        """The files and folders directly in `folder` with fsspec's details, less unfinished writes."""
        with self.guard(), suppress(FileNotFoundError):
            listed = self.fs.ls(self.path(folder), detail=True)
            named = {info["name"].removeprefix(self.path(folder)).strip("/"): info for info in listed}
            return {name: info for name, info in named.items() if name and not name.startswith(".")}
        return {}

    def names(self, folder: str) -> list[str]:
        if not self.local:
            return sorted(self.entries(folder))
        with self.guard(), suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self.path(folder)) if not name.startswith("."))
        return []

    def write(self, key: str, data: bytes) -> None:
        self._put(key, lambda draft: draft.write_bytes(data), lambda path: self.fs.pipe_file(path, data))

    def upload(self, key: str, file: Path) -> None:
        self._put(key, partial(shutil.copyfile, file), partial(self.fs.put_file, str(file), **in_parallel(self.fs)))

    def download(self, key: str, file: Path) -> bool:
        with self.guard(), suppress(FileNotFoundError):
            self.fs.get_file(self.path(key), str(file), **in_parallel(self.fs))
            return True
        return False

    def create(self, key: str, data: bytes) -> bool:
        """Write `data` unless the key exists, and say whether the key now holds it. `data` must be unique.

        Servers report a lost race in different ways, and a reply can be lost after a write that worked, so after any
        error the key itself says what happened.
        """
        try:
            with self.guard():
                self._create(key, data)
        except Outage:
            found = self.read(key)
            if found is None:
                raise
            return found == data
        return True

    def delete(self, key: str) -> None:
        with self.guard(), suppress(FileNotFoundError):
            self.fs.rm_file(self.path(key))

    def unfinished_writes(self) -> dict[str, os.stat_result]:
        """The hidden files of blobs, features and submissions that are being written, or whose writer was killed."""
        found = {}
        for folder in ("blobs", "features/*", "streams/*/inbox/*") if self.local else ():
            for path in Path(self._root).glob(f"{folder}/.{'[0-9a-f]' * 32}.tmp"):
                with suppress(FileNotFoundError):
                    found[path.relative_to(self._root).as_posix()] = path.stat()
        return found

    def prepare(self) -> None:
        """Refuse a missing bucket, or a server on which two writers could both create one key."""
        bucket = self._root.split("/")[0]
        if bucket:
            with self.guard():
                try:
                    self.fs.info(bucket)
                except FileNotFoundError:
                    raise FscilError(f"The bucket {bucket!r} does not exist. Create it, or mend --store.") from None
        key = f"probes/{uuid.uuid4().hex}"
        safe = self.create(key, b"first") and not self.create(key, b"second")
        self.delete(key)
        if not safe:
            raise FscilError(f"{self.url} ignores create-only writes, so commits could overwrite each other there.")

    def _create(self, key: str, data: bytes) -> None:
        if not self.local:
            self.fs.pipe_file(self.path(key), data, mode="create")
            return
        # fsspec's local create checks and then writes; a hard link is one step.
        target = Path(self.path(key))
        whole = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with staged(whole) as draft:
                draft.write_bytes(data)
            os.link(whole, target)
        finally:
            whole.unlink(missing_ok=True)

    def _put(self, key: str, on_disk: Callable[[Path], object], remotely: Callable[[str], object]) -> None:
        with self.guard():
            if self.local:
                with staged(Path(self.path(key))) as draft:
                    on_disk(draft)
            else:
                remotely(self.path(key))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Raise what fails within as this store's `Outage`."""
        try:
            yield
        except FscilError:
            raise
        except Exception as error:  # each filesystem has exceptions of its own
            raise Outage(
                f"The store {self.url} failed: {redact(str(error)) or type(error).__name__}. "
                "Check its address, credentials and free space, then run the command again."
            ) from error
