"""Limits on the size of input. `docs/inputs.md` lists them for users."""

from fscil.errors import BadInput

MAX_FILES = 2_000_000
MAX_FILE_BYTES = 1 << 30
MAX_PIXELS = 64_000_000
MAX_EXPANSION = 200  # unpacked size over packed size
FREE_EXPANSION_BYTES = 256 << 20  # up to this unpacked size, any ratio is allowed
MAX_NAME_LENGTH = 200  # characters in a class name


def check_file_count(count: int, source: str) -> None:
    if count > MAX_FILES:
        raise BadInput(f"{source} holds more than the limit of {MAX_FILES:,} files. Split it into several batches.")


def check_expansion(unpacked: int, packed: int, source: str) -> None:
    """Refuse an archive or Parquet file that would unpack to far more than its size. Both sizes are in bytes."""
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise BadInput(
            f"{source} would unpack to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it is genuine, unpack it yourself."
        )
