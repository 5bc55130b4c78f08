"""Keep a commit small however many classes it has: a long field goes to a file of its own, named by its hash.

These files lie beside the log and, like commits, are never deleted.
"""

import json
from collections.abc import Iterator
from typing import Any

from fscil.errors import Corrupt
from fscil.hashing import blob_name
from fscil.store.objects import Store

_FIELDS = ("classes", "packs", "model.classes", "model.numbers", "metrics.per_class")
_INLINE_BYTES = 1024


def move_out(store: Store, folder: str, fields: dict[str, Any]) -> None:
    """Replace each long field of a commit's JSON with the name of its file."""
    for owner, key in _places(fields):
        data = json.dumps(owner[key], separators=(",", ":")).encode()
        if len(data) > _INLINE_BYTES:
            owner[key] = blob_name(data, ".json")
            store.write(f"{folder}/fields/{owner[key]}", data)


def move_in(store: Store, folder: str, fields: dict[str, Any]) -> None:
    """Undo `move_out`."""
    for owner, key in _places(fields):
        if isinstance(name := owner[key], str):
            data = store.read(f"{folder}/fields/{name}")
            if data is None or blob_name(data, ".json") != name:
                raise Corrupt(f"{store.url}/{folder}/fields/{name} is missing or damaged. Restore it from a backup.")
            owner[key] = json.loads(data)


def _places(fields: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for path in _FIELDS:
        parent, _, key = path.rpartition(".")
        if owner := fields[parent] if parent else fields:
            yield owner, key
