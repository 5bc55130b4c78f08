"""Stored images: Parquet blobs of the original files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fscil.errors import BadInput
from fscil.imagery.decoding import Pixels
from fscil.imagery.pixel_cache import cache_pixels, cached_pixels, undecodable
from fscil.records import Imagery
from fscil.sources.collection import Collection, Sample
from fscil.sources.threads import feeding
from fscil.store.blobs import Blobs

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
    with feeding(_files(collection, samples)) as (beside, files):
        decoding = beside.submit(cache_pixels, [sample.id for sample in samples], files, imagery)
        blob = blobs.put(".parquet", partial(write_table, collection, samples))
        collection.faults.extend(decoding.result())
    return blob


def check_images(collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> None:
    """Add unreadable `samples` to the collection's faults, without keeping pixels."""
    collection.faults.extend(undecodable(_files(collection, samples), len(samples), imagery))


def _files(collection: Collection, samples: Sequence[Sample]) -> Iterator[tuple[str, bytes]]:
    return ((sample.path, collection.read(sample)) for sample in samples)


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
        if faults := cache_pixels(self.ids, self._files(), self.imagery):
            raise BadInput.listing(faults)
        return cached_pixels(self.ids, self.imagery)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        for batch in pq.ParquetFile(self._path).iter_batches(batch_size=64, columns=["id", "image"]):
            yield from zip(batch["id"].to_pylist(), batch["image"].field("bytes").to_pylist(), strict=True)
