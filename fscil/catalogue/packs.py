"""Write and read packs: Parquet files of original images, in the Hugging Face image layout."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import constrained_batches

from fscil.catalogue.classes import ClassTable
from fscil.catalogue.entries import Entry, Part, Row, batch_entry
from fscil.imagery.pixel_cache import cache_pixels, undecodable
from fscil.records import ClassBatch, Imagery
from fscil.sources.collection import Collection, Sample
from fscil.sources.threads import feeding
from fscil.store.blobs import Blobs

_ROW_GROUP_BYTES = 32 << 20
_PACK_BYTES, _PACK_IMAGES = 64 << 20, 2048  # in a live stream, so that erasing an image rewrites little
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
    """Only a `portable` table has paths, parts and descriptions. Without them, the same images make the same pack
    whatever they came in."""
    with _writer(path) as writer:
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


def copy_without(source: IO[bytes] | Path, ids: Container[str], path: Path) -> int:
    """Copy a table that `write_table` wrote, less the images with these ids. Returns how many images remain."""
    table, remaining = pq.ParquetFile(source), 0
    with _writer(path) as writer:
        for group in range(table.num_row_groups):
            rows = table.read_row_group(group)
            rows = rows.filter([id_ not in ids for id_ in rows["id"].to_pylist()])
            writer.write_table(rows)
            remaining += len(rows)
    return remaining


def ids_in(file: IO[bytes]) -> list[str]:
    """The ids of a table that `write_table` wrote. Any other file has none."""
    with suppress(pa.ArrowInvalid):
        table = pq.ParquetFile(file)
        if table.schema_arrow.equals(_SCHEMA):
            return table.read(["id"])["id"].to_pylist()
    return []


def read_labels(blobs: Blobs, pack: str) -> list[tuple[str, str]]:
    """The id of each image, with the label under which it was stored."""
    index = pq.ParquetFile(blobs.fetch(pack)).read(["id", "label"])
    return list(zip(index["id"].to_pylist(), index["label"].to_pylist(), strict=True))


def entry_of_batch(blobs: Blobs, batch: ClassBatch, classes: ClassTable, version: int) -> Entry:
    """The catalogue's entry for a batch whose packs hold its final labels, as a benchmark's do."""
    packs: dict[Part, str | None] = {"train": batch.train, "test": batch.test}
    number_of = cache(classes.number)
    rows = [
        Row(id_, number_of(label), part, pack, "")
        for part, pack in packs.items()
        if pack
        for id_, label in read_labels(blobs, pack)
    ]
    described = {number: text for name, text in batch.descriptions.items() if (number := classes.find(name))}
    return batch_entry(version, batch.name, rows, described)


def read_files(blobs: Blobs, pack: str) -> Iterator[tuple[str, bytes]]:
    for batch in pq.ParquetFile(blobs.fetch(pack)).iter_batches(batch_size=64, columns=["id", "image"]):
        yield from zip(batch["id"].to_pylist(), batch["image"].field("bytes").to_pylist(), strict=True)


def store_in_packs(blobs: Blobs, collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> dict[str, str]:
    """Like `store_images`, in packs of bounded size. Returns the pack of each image id."""
    ordered = sorted(samples, key=lambda sample: (sample.label, sample.id))
    packs: dict[str, str] = {}
    for group in constrained_batches(ordered, _PACK_BYTES, _PACK_IMAGES, lambda sample: sample.size, strict=False):
        packs |= dict.fromkeys((sample.id for sample in group), str(store_images(blobs, collection, group, imagery)))
    return packs


def store_images(blobs: Blobs, collection: Collection, samples: Sequence[Sample], imagery: Imagery) -> str | None:
    """Store `samples` as one pack, and decode them into the cache. Unreadable ones join the collection's faults."""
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


def _writer(path: Path) -> pq.ParquetWriter:
    return pq.ParquetWriter(path, _SCHEMA, compression="none", use_dictionary=False, write_statistics=False)
