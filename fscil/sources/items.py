"""What every reader yields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Part = Literal["train", "validation", "test"]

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
    """One image, not read yet. `read` may raise `BadInput` with the rest of a sentence that starts with `path`."""

    path: str
    read: Callable[[], bytes]
    label: str = ""
    part: Part = "train"
    description: str = ""
