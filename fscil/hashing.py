"""Names and seeds derived from values, equal on every machine."""

import hashlib
import json
from pathlib import Path

ID_LENGTH = 32  # hex digits


def digest(*values: object) -> str:
    """128 bits, as hex, that identify JSON-serialisable values."""
    return content_id(json.dumps(values, sort_keys=True).encode())


def content_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:ID_LENGTH]


def blob_name(data: bytes, suffix: str) -> str:
    return hashlib.sha256(data).hexdigest() + suffix


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*values: object) -> int:
    return int(digest(*values)[:15], 16)


def random_rank(seed: object, value: str) -> str:
    return hashlib.sha256(f"{seed}:{value}".encode()).hexdigest()
