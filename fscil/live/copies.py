"""Find the copies of some images in a store: in packs, in the files that `submit` queued, and in users' uploads."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from fscil.catalogue.packs import ids_in
from fscil.errors import BadInput
from fscil.hashing import content_id
from fscil.live.inbox import Arrival, list_arrivals
from fscil.sources.files import ARCHIVES, File
from fscil.sources.source import Source
from fscil.sources.threads import threaded
from fscil.store.log import Log
from fscil.store.objects import Store

_READERS = 8
_CONTAINERS = (".parquet", *ARCHIVES)


class InboxCopy(NamedTuple):
    """A file in an inbox that holds the images `ids`. `submit` wrote it if `is_submission`, and else a user did."""

    log: Log
    arrival: Arrival
    file: File
    ids: set[str]
    is_submission: bool

    @property
    def url(self) -> str:
        return _url(self.arrival, self.file)


class Copies:
    """`sizes` has the size in bytes of each image's file, by id."""

    def __init__(self, store: Store, sizes: Mapping[str, int]) -> None:
        self._store, self._sizes = store, sizes
        self._in_blobs: dict[str, set[str]] = {}

    def packs(self) -> dict[str, set[str]]:
        """The packs that hold any of the images, with their ids. It trusts no catalogue, and looks into every pack."""
        unread = [
            name for name in self._store.names("blobs") if name.endswith(".parquet") and name not in self._in_blobs
        ]
        self._in_blobs.update(zip(unread, threaded(self._in_pack, unread, _READERS), strict=True))
        return {name: ids for name, ids in self._in_blobs.items() if ids}

    def in_inboxes(self) -> Iterator[InboxCopy]:
        sizes = set(self._sizes.values())
        for stream in self._store.names("streams"):
            log = Log(self._store, stream)
            files = [(arrival, file) for arrival in list_arrivals(log) for file in arrival.files]
            candidates = [pair for pair in files if pair[1].size in sizes or pair[1].is_a(*_CONTAINERS)]
            contents = threaded(lambda pair: _images_in(*pair), candidates, _READERS)
            for (arrival, file), (ids, is_submission) in zip(candidates, contents, strict=True):
                if wanted := ids & self._sizes.keys():
                    yield InboxCopy(log, arrival, file, wanted, is_submission)

    def _in_pack(self, name: str) -> set[str]:
        with (
            self._store.guard(),
            suppress(FileNotFoundError),  # `gc` may just have taken it
            self._store.fs.open(self._store.path(f"blobs/{name}"), cache_type="none") as file,
        ):
            return self._sizes.keys() & ids_in(file)
        return set()


def _images_in(arrival: Arrival, file: File) -> tuple[set[str], bool]:
    """The ids of a file's images, as far as it can be read, and whether `submit` wrote it."""
    ids = set()
    with ExitStack() as stack, suppress(BadInput, FileNotFoundError):
        if re.fullmatch(r"[0-9a-f]{32}\.parquet", file.path) and (
            submitted := ids_in(stack.enter_context(file.open()))
        ):
            return set(submitted), True
        if not file.is_a(*_CONTAINERS):
            return {content_id(file.read())}, False
        for item in Source(_url(arrival, file), stack, confined=True).unlabelled() if file.stamp != "link" else ():
            with suppress(BadInput):
                ids.add(content_id(item.read()))
    return ids, False


def _url(arrival: Arrival, file: File) -> str:
    """A batch that is one archive or table has that file's own URL."""
    return arrival.url if file.path == arrival.name else f"{arrival.url}/{file.path}"
