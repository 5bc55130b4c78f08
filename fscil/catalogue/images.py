"""Stored images as a session sees them: a list of ids, and their pixels on demand."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fscil.catalogue.contents import Image
from fscil.catalogue.packs import read_files, read_labels
from fscil.errors import BadInput
from fscil.imagery.decoding import Pixels
from fscil.imagery.pixel_cache import cache_pixels, cached_pixels
from fscil.records import Imagery
from fscil.store.blobs import Blobs

_OPEN_PACKS = 128  # each holds a file descriptor


class Images:
    """Images in any number of packs. A pack is decoded when first needed, once per machine, and mapped from disk."""

    def __init__(self, blobs: Blobs, ids: Sequence[str], packs: Sequence[str], imagery: Imagery) -> None:
        self.ids, self.packs, self.imagery = ids, packs, imagery
        self.shape = (len(ids), imagery.side, imagery.side, 3)
        self._blobs = blobs
        self._places: dict[str, tuple[list[str], dict[str, int]]] = {}
        self._pixels_of = lru_cache(_OPEN_PACKS)(self._decode)

    @classmethod
    def of(cls, blobs: Blobs, images: Iterable[Image], imagery: Imagery) -> Self:
        listed = list(images)
        return cls(blobs, [image.id for image in listed], [image.pack for image in listed], imagery)

    def __len__(self) -> int:
        return len(self.ids)

    def read(self, rows: Iterable[int], out: Pixels | None = None) -> Pixels:
        """The pixels of these rows, as uint8 (n, side, side, 3), written to `out` if that is given."""
        rows = list(rows)
        out = np.empty((len(rows), *self.shape[1:]), np.uint8) if out is None else out
        for index, row in enumerate(rows):
            pack = self.packs[row]
            out[index] = self._pixels_of(pack)[self._places[pack][1][self.ids[row]]]
        return out

    def _decode(self, pack: str) -> NDArray[np.uint8]:
        if pack not in self._places:
            ids = [id_ for id_, _ in read_labels(self._blobs, pack)]
            self._places[pack] = ids, {id_: row for row, id_ in enumerate(ids)}
        ids = self._places[pack][0]
        if faults := cache_pixels(ids, read_files(self._blobs, pack), self.imagery):
            raise BadInput.listing(faults)
        return np.asarray(cached_pixels(ids, self.imagery))  # a plain array is quicker to index than a memmap
