"""Free the models of old versions. Their commits stay, with their metrics."""

from fscil.errors import FscilError
from fscil.records import Record
from fscil.store.gc import collect
from fscil.store.log import Log


class Pruning(Record):
    """`pruned` are the versions that lost their models just now."""

    pruned: list[int]
    freed_bytes: int


def prunable(log: Log, keep: int) -> list[int]:
    """The versions that `prune` would take. Version 0 has no model."""
    if keep < 1:
        raise FscilError("Keep at least 1 version: the newest is the one that is served.")
    return sorted(set(range(1, log.head().version + 1 - keep)) - log.pruned())


def prune(log: Log, keep: int) -> Pruning:
    """Keep the newest `keep` versions whole. Each of them holds on to the images and base weights that edits need."""
    versions = prunable(log, keep)
    log.mark_pruned(versions)
    return Pruning(pruned=versions, freed_bytes=collect(log.store).freed_bytes)
