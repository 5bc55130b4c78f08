"""Read a *manifest*: a CSV that lists images by `path` and `label`, in any form that spreadsheets save."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fscil.errors import BadInput
from fscil.sources.files import File
from fscil.sources.items import PARTS, Item
from fscil.sources.limits import check_file_count

# The headings accepted for each column, in order of preference. Case, spaces and punctuation are ignored.
_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split",),
    "description": ("description",),
    "confidence": ("confidence",),
}
_HEADER_WITHIN = 20  # lines, since titles may come before the header


@dataclass(frozen=True)
class Manifest:
    """A CSV whose header has been found.

    `header_row` counts from 0. `columns` maps the keys of `_COLUMNS` to positions in a row, and `width` is the number
    of cells in the header.
    """

    file: File
    text: str
    delimiter: str
    header_row: int
    columns: dict[str, int]
    width: int

    def items(self, resolve: Callable[[str], File], labelled: bool, faults: list[str]) -> Iterator[Item]:
        """Yield one item per row, and name unusable rows in `faults`.

        `resolve` returns the file that a row's path names, or raises `BadInput`.
        """
        numbered_rows = enumerate(_rows(self.text, self.delimiter), 1)
        try:
            for number, row in itertools.islice(numbered_rows, self.header_row + 1, None):
                check_file_count(number, self.file.path)
                if not any(row) or _columns(row) == self.columns:  # an empty row, or the header again
                    continue
                try:
                    yield self._item(row, resolve, labelled)
                except BadInput as error:
                    faults.append(f"{self.file.path}, row {number}: {error}")
        except csv.Error as error:
            raise BadInput(f"{self.file.path} is not a readable CSV ({error}). Look for an unclosed quote.") from error

    def _item(self, row: list[str], resolve: Callable[[str], File], labelled: bool) -> Item:
        cells = {name: row[index] if index < len(row) else "" for name, index in self.columns.items()}
        if any(row[self.width :]):
            raise BadInput(f"has more cells than the header. Put quotes around a value that holds {self.delimiter!r}.")
        if not cells["path"]:
            raise BadInput("the path is empty.")
        if labelled and not cells["label"]:
            raise BadInput(f"{cells['path']!r} has no label.")
        if "\n" in cells.get("label", ""):
            raise BadInput("the label runs over several lines. Look for an unclosed quote.")
        split = cells.get("split", "").lower() or "train"
        if split not in PARTS:
            raise BadInput(f"the split {cells['split']!r} is not train, validation or test.")
        path = cells["path"].replace("\\", "/")
        return Item(path, resolve(path).read, cells.get("label", ""), PARTS[split], cells.get("description", ""))


def read_manifest(file: File, labelled: bool) -> Manifest:
    """Find the delimiter and the header row. The header needs a path column, and a label column if `labelled`."""
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f'{file.path} is not UTF-8. Save it as "CSV UTF-8".') from error
    needed = {"path", "label"} if labelled else {"path"}
    top = "\n".join(text[:100_000].splitlines()[:_HEADER_WITHIN])
    for delimiter in ",;\t|":
        for index, row in enumerate(_rows(top, delimiter)):
            columns = _columns(row)
            if needed <= columns.keys():
                width = max(position for position, cell in enumerate(row, 1) if cell)
                return Manifest(file, text, delimiter, index, columns, width)
    raise BadInput(f"{file.path} has no header row with the columns {' and '.join(sorted(needed, reverse=True))}.")


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Parse rows, stripping spaces, byte order marks and zero-width spaces from each cell."""
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip().strip("\ufeff\u200b") for cell in row]


def _columns(row: list[str]) -> dict[str, int]:
    """Read `row` as a header, and return the position of each known column in it."""
    cells = ["".join(filter(str.isalnum, cell.lower())) for cell in row]
    found = {column: [cells.index(name) for name in names if name in cells] for column, names in _COLUMNS.items()}
    return {column: indices[0] for column, indices in found.items() if indices}
