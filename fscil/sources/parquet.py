"""Read Parquet in the Hugging Face image layout.

The `image` column holds a struct of `bytes` and `path`, or just the bytes. The `label` column holds a class name, or
an index into the names listed in the file's `huggingface` metadata. `split` and `description` are optional.
"""

import json
import math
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
from fscil.sources.items import PARTS, Item, Part
from fscil.sources.limits import check_expansion, check_file_count

# The names under which each column is looked for, in order of preference.
_COLUMNS = {
    "image": ("image", "img"),
    "label": ("label", "labels", "fine_label", "class"),
    "split": ("split",),
    "description": ("description",),
}
# The last two come from cells that Python cannot represent, such as text that is not UTF-8.
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError)


def parquet_items(file: File, labelled: bool, stack: ExitStack, faults: list[str]) -> Iterator[Item]:
    """Yield one item per row. Unless `labelled`, only the image column is read.

    An unusable row is named in `faults`. An unusable file raises `BadInput`.
    """
    source = local_copy(file, stack)
    try:
        yield from _items(file, pq.ParquetFile(source, buffer_size=1 << 20), labelled, faults)
    except _READ_ERRORS as error:
        raise BadInput(f"{file.path} is not a readable Parquet file ({error}). Copy or write it again.") from error


def _items(file: File, table: pq.ParquetFile, labelled: bool, faults: list[str]) -> Iterator[Item]:
    schema, metadata = table.schema_arrow, table.metadata
    check_file_count(metadata.num_rows, file.path)
    unpacked = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_expansion(unpacked, file.size, file.path)

    columns = _find_columns(file, schema.names, labelled)
    class_names = _class_names(file, schema, columns["label"]) if labelled else []
    file_part = _part_in_path(file.path)
    batches = table.iter_batches(batch_size=64, columns=list(columns.values()))
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows):
        cells = {role: row[name] for role, name in columns.items()}
        try:
            yield _item(cells, class_names, f"{file.path}#{number}", file_part)
        except BadInput as error:
            faults.append(f"{file.path}, row {number}: {error}")


def _find_columns(file: File, present: list[str], labelled: bool) -> dict[str, str]:
    """Map the keys of `_COLUMNS` to the names that this file uses for them."""
    columns = {}
    for role in _COLUMNS if labelled else ["image"]:
        if name := next((name for name in _COLUMNS[role] if name in present), None):
            if present.count(name) > 1:
                raise BadInput(f"{file.path} has several columns named {name}. Keep one.")
            columns[role] = name
    if "image" not in columns or (labelled and "label" not in columns):
        raise BadInput(f"{file.path} needs the columns image and label; it has {', '.join(present)}.")
    return columns


def _class_names(file: File, schema: pa.Schema, column: str) -> list[str]:
    """Return the names that the numbers in the label `column` stand for, or an empty list if the file gives none."""
    kind = schema.field(column).type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return []  # the labels are names already, so the metadata does not matter

    def broken(cause: str) -> BadInput:
        return BadInput(
            f"{file.path} has broken huggingface metadata ({cause}), so its classes cannot be named. "
            f"Write it again, or put the class names in the column {column}."
        )

    try:
        entry = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    except (ValueError, RecursionError) as error:
        raise broken(f"it is not JSON: {error}") from error
    for key in ("info", "features", column, "names"):
        if isinstance(entry, dict):
            entry = entry.get(key)
        elif entry is not None:
            raise broken(f"what should hold {key!r} is not a JSON object")
    if entry is None:
        return []
    if not isinstance(entry, list) or not all(isinstance(name, str) for name in entry):
        raise broken("'names' is not a list of strings")
    if re.search(r"[\ud800-\udfff]", "".join(entry)):  # JSON can spell a lone surrogate, which UTF-8 cannot store
        raise broken("a class name is not valid Unicode")
    return entry


def _part_in_path(path: str) -> Part:
    """The Hub names a file for its split, as in `data/test-00000-of-00001.parquet` or `test/0000.parquet`."""
    splits = re.findall(rf"(?:^|/)({'|'.join(PARTS)})(?=[-./])", path.lower())
    return PARTS[splits[-1]] if splits else "train"


def _item(cells: dict[str, Any], class_names: list[str], default_path: str, default_part: Part) -> Item:
    """Turn one row into an item. Raises `BadInput`; the caller adds the file name and the row number."""
    image = cells["image"] if isinstance(cells["image"], dict) else {"bytes": cells["image"]}
    if not isinstance(image.get("bytes"), bytes):
        raise BadInput("the image's bytes are not in the file.")
    path = _text(image.get("path"), "the image's path") or default_path
    label = _label(cells.get("label"), class_names)
    if "label" in cells and not label:
        raise BadInput(f"{path} has no label.")
    split = _text(cells["split"], "the split") if isinstance(cells.get("split"), str | bytes) else ""
    description = _text(cells.get("description"), "the description")
    return Item(path, partial(bytes, image["bytes"]), label, PARTS.get(split.lower(), default_part), description)


def _label(cell: Any, class_names: list[str]) -> str:
    """Return the class name that a label cell gives, or "" if the row is unlabelled."""
    if _is_missing(cell) or isinstance(cell, str | bytes):
        return _text(cell, "the label")
    if isinstance(cell, list | dict):
        raise BadInput("the label is not one name or number. Give each image one class.")
    if not class_names:
        return str(cell)
    if cell < 0:  # the Hub marks an unlabelled row with -1
        return ""
    if cell >= len(class_names) or cell != int(cell):
        raise BadInput(f"the label {cell} is not among the {len(class_names)} classes in the huggingface metadata.")
    return class_names[int(cell)]


def _text(cell: Any, subject: str) -> str:
    """Return a cell as text, or "" if it is empty. Some writers store text in binary columns."""
    if _is_missing(cell):
        return ""
    if not isinstance(cell, str | bytes):
        raise BadInput(f"{subject} is not text.")
    try:
        return cell.decode() if isinstance(cell, bytes) else cell
    except UnicodeDecodeError as error:
        raise BadInput(f"{subject} is not UTF-8.") from error


def _is_missing(cell: Any) -> bool:
    """Data frames often mark an empty cell with NaN instead of null."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))
