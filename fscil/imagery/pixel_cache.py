"""Decode images on all cores, into a file in this machine's cache."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fscil.cache import cache_folder, drafting, machine_lock, settle
from fscil.console import progress
from fscil.errors import BadInput
from fscil.hashing import digest
from fscil.imagery.decoding import Pixels, decode
from fscil.records import Imagery
from fscil.sources.threads import threaded
from fscil.version import VERSION

Files = Iterable[tuple[str, bytes]]  # a name for messages, and the content


def cache_pixels(ids: Sequence[str], files: Files, imagery: Imagery) -> list[str]:
    """Decode `files` unless the cache has these `ids`. Returns the faults; with any, nothing is kept."""
    target = _path(ids, imagery)
    with machine_lock(target.name):
        if target.exists():
            return []
        with drafting(target.parent) as draft:
            with draft.open("wb") as file:
                file.truncate(len(ids) * imagery.side**2 * 3)
                faults = _decode_each(files, len(ids), imagery, partial(_write_row, file.fileno()))
            if not faults:
                settle(draft, target)
    return faults


def cached_pixels(ids: Sequence[str], imagery: Imagery) -> Pixels:
    return np.memmap(_path(ids, imagery), np.uint8, "r", shape=(len(ids), imagery.side, imagery.side, 3))


def undecodable(files: Files, count: int, imagery: Imagery) -> list[str]:
    """The faults that `cache_pixels` would find."""
    return _decode_each(files, count, imagery.replace(side=1), lambda *_: None)


def _write_row(descriptor: int, row: int, pixels: Pixels) -> None:
    """Not a mapped write, which a full disk would answer with a signal instead of an error."""
    data, end = pixels.data.cast("B"), (row + 1) * pixels.nbytes
    while data:
        data = data[os.pwrite(descriptor, data, end - len(data)) :]


def _path(ids: Sequence[str], imagery: Imagery) -> Path:
    return cache_folder("pixels") / f"{digest(VERSION, ids, imagery.model_dump())}.rgb"


def _decode_each(files: Files, count: int, imagery: Imagery, take: Callable[[int, Pixels], None]) -> list[str]:
    def attempt(numbered: tuple[int, tuple[str, bytes]]) -> str | None:
        row, (name, data) = numbered
        try:
            take(row, decode(data, imagery))
        except BadInput as error:
            return f"{name} {error}."
        return None

    faults = []
    with progress("decode", count) as advance:
        for fault in threaded(attempt, enumerate(files)):
            faults += [fault] if fault else []
            advance(1)
    return faults
