"""The item that every reader yields, and the parts into which data is split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Part = Literal["train", "validation", "test"]

# The names that folders, files and `split` columns may use for each part.
PARTS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, slots=True)
class Item:
    """One image whose bytes have not been read yet.

    `read` may raise `BadInput` with a message such as "is empty". The caller puts `path` before it.
    """

    path: str
    read: Callable[[], bytes]
    label: str = ""
    part: Part = "train"
    description: str = ""
