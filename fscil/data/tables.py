"""Stored images: Parquet blobs of the original files, and their decoded pixels in the local cache."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fscil.cache import cache_folder, machine_lock, staged
from fscil.console import progress
from fscil.data.collection import Collection, Sample
from fscil.data.imagery import Pixels, decode
from fscil.data.threads import threaded
from fscil.errors import BadInput
from fscil.hashing import digest
from fscil.records import Imagery
from fscil.store.blobs import Blobs
from fscil.version import VERSION

_ROW_GROUP_BYTES = 32 << 20
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("label", pa.string()),
        ("image", _IMAGE),
        ("split", pa.string()),
        ("description", pa.string()),
    ],
    metadata={"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})},
)


def write_table(collection: Collection, samples: Sequence[Sample], path: Path, portable: bool = False) -> None:
    """Write the Hugging Face image layout. Only a `portable` table has paths, parts and descriptions, so that the same
    images make the same blob whatever they came in."""
    with pq.ParquetWriter(path, _SCHEMA, compression="none", use_dictionary=False, write_statistics=False) as writer:
        rows, size = [], 0
        for sample in samples:
            row = {"id": sample.id, "label": sample.label}
            if portable:
                row |= {"split": sample.part, "description": collection.descriptions.get(sample.label, "")}
            rows.append({**row, "image": {"bytes": collection.read(sample), "path": sample.path if portable else None}})
            size += sample.size
            if size > _ROW_GROUP_BYTES or sample is samples[-1]:
                writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
                rows, size = [], 0


def store_images(blobs: Blobs, collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> str | None:
    """Store and decode `samples`, adding unreadable ones to the collection's faults. Sessions find the pixels."""
    if not samples:
        return None
    samples = sorted(samples, key=lambda sample: (sample.label, sample.id))
    blob = blobs.put(".parquet", partial(write_table, collection, samples))
    files = ((sample.path, collection.read(sample)) for sample in samples)
    collection.faults.extend(_cache_pixels(blob, files, len(samples), imagery))
    return blob


def check_images(collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> None:
    """Add unreadable `samples` to the collection's faults, without keeping pixels."""
    files = ((sample.path, collection.read(sample)) for sample in samples)
    for _ in _decoded(files, len(samples), imagery, collection.faults):
        pass


class Images:
    """The rows of one blob. Pixels are decoded at most once per machine, and mapped from disk rather than loaded."""

    def __init__(self, blobs: Blobs, blob: str, imagery: Imagery) -> None:
        self.blob, self.imagery = blob, imagery
        self._path = blobs.fetch(blob)
        index = pq.ParquetFile(self._path).read(["id", "label"])
        self.ids: list[str] = index["id"].to_pylist()
        self.labels: list[str] = index["label"].to_pylist()

    def __len__(self) -> int:
        return len(self.ids)

    def targets(self, positions: Mapping[str, int]) -> list[int]:
        return [positions[label] for label in self.labels]

    @cached_property
    def pixels(self) -> Pixels:
        """(images, side, side, 3)."""
        if faults := _cache_pixels(self.blob, self._files(), len(self), self.imagery):
            raise BadInput.listing(faults)
        return np.load(_pixel_file(self.blob, self.imagery), mmap_mode="r")

    def _files(self) -> Iterator[tuple[str, bytes]]:
        for batch in pq.ParquetFile(self._path).iter_batches(batch_size=64, columns=["id", "image"]):
            yield from zip(batch["id"].to_pylist(), batch["image"].field("bytes").to_pylist(), strict=True)


def _pixel_file(blob: str, imagery: Imagery) -> Path:
    return cache_folder("pixels") / f"{digest(VERSION, blob, imagery.model_dump())}.npy"


def _cache_pixels(blob: str, files: Iterable[tuple[str, bytes]], count: int, imagery: Imagery) -> list[str]:
    target = _pixel_file(blob, imagery)
    faults: list[str] = []
    with machine_lock(target.name):
        if target.exists():
            return faults
        try:
            with staged(target) as draft, draft.open("wb") as file:
                shape = (count, imagery.side, imagery.side, 3)
                np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
                for pixels in _decoded(files, count, imagery, faults):
                    file.write(pixels.tobytes())
                if faults:
                    raise BadInput
        except BadInput:
            pass
    return faults


def _decoded(files: Iterable[tuple[str, bytes]], count: int, imagery: Imagery, faults: list[str]) -> Iterator[Pixels]:
    def attempt(file: tuple[str, bytes]) -> Pixels | str:
        try:
            return decode(file[1], imagery)
        except BadInput as error:
            return f"{file[0]} {error}."

    with progress("decode", count) as advance:
        for result in threaded(attempt, files):
            if isinstance(result, str):
                faults.append(result)
            else:
                yield result
            advance(1)
