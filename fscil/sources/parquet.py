"""Parquet in the Hugging Face image layout: an `image` struct of `bytes` and `path`, and a `label`."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fscil.errors import BadInput
from fscil.sources.archives import local_copy
from fscil.sources.files import File
from fscil.sources.items import PARTS, Item
from fscil.sources.limits import check_expansion, check_file_count

_LABELS = ("label", "labels", "fine_label", "class")


def parquet_items(file: File, labelled: bool, stack: ExitStack, faults: list[str]) -> Iterator[Item]:
    source = local_copy(file, stack)
    try:
        yield from _items(file, pq.ParquetFile(source, buffer_size=1 << 20), labelled, faults)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{file.path} is not a readable Parquet file ({error}). Copy it again.") from error


def _items(file: File, table: pq.ParquetFile, labelled: bool, faults: list[str]) -> Iterator[Item]:
    schema, metadata = table.schema_arrow, table.metadata
    check_file_count(metadata.num_rows, file.path)
    unpacked = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_expansion(unpacked, file.size, file.path)
    image = next((name for name in ("image", "img") if name in schema.names), None)
    label = next((name for name in _LABELS if name in schema.names), None)
    if image is None or (labelled and label is None):
        raise BadInput(f"{file.path} needs the columns image and label; it has {', '.join(schema.names)}.")
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = features.get(label, {}).get("names")
    # The Hub names shards for their split: data/test-00000-of-00001.parquet, or test/0000.parquet.
    named = re.findall(rf"(?:^|/)({'|'.join(PARTS)})(?=[-./])", file.path.lower())
    part = PARTS[named[-1]] if named else "train"
    rows = (row for batch in table.iter_batches(batch_size=64) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        cell = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
        path = cell.get("path") or f"{file.path}#{number}"
        name = _name(row.get(label), names)
        if not isinstance(cell.get("bytes"), bytes):
            faults.append(f"{file.path}, row {number}: the image's bytes are not in the file.")
        elif labelled and not name:
            faults.append(f"{file.path}, row {number}: {path} has no label.")
        else:
            row_part = PARTS.get(str(row.get("split")).lower(), part)
            yield Item(path, partial(bytes, cell["bytes"]), name, row_part, row.get("description") or "")


def _name(value: Any, names: list[str] | None) -> str:
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else ""  # the Hub marks an unlabelled row with -1
    return "" if value is None else str(value)
