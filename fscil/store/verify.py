"""Check commits, their chain and the blobs they need."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from fscil.cache import cache_folder
from fscil.console import progress
from fscil.errors import Corrupt, FscilError
from fscil.records import Record
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.objects import Store
from fscil.store.references import References


class Verification(Record):
    ok: bool
    commits: int
    blobs: int
    problems: list[str]


def verify(store: Store, streams: Sequence[str] = ()) -> Verification:
    """Verify `streams`, or all of them."""
    problems: list[str] = []
    references, commits = References(store), 0
    for stream in streams or store.names("streams"):
        log = Log(store, stream)
        pruned, newest = log.pruned(), max(log.versions(), default=-1)
        parent = None
        for version in range(newest + 1):
            commits += 1
            try:
                commit = log.read(version)
                if version == newest or version not in pruned:
                    references.add(log, commit)
            except Corrupt as error:
                problems.append(str(error))
                parent = None
                continue
            if commit.version != version or (parent and commit.parent != parent.nonce):
                problems.append(f"Version {version} of {stream} does not follow version {version - 1}.")
            parent = commit
    if not commits:
        raise FscilError(f"There is no such stream to verify in {store.url}. Check --store and --stream.")
    needed = sorted(references.needed())
    with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as folder, progress("verify", len(needed)) as advance:
        for blob in needed:
            try:
                Blobs(store).check_stored(blob, Path(folder, blob))
            except Corrupt as error:
                users = references.versions_that_need([blob])
                spans = ", ".join(f"{stream} {versions[0]}–{versions[-1]}" for stream, versions in users.items())
                problems.append(f"{str(error).partition('. Restore')[0]}. Versions that need it: {spans}.")
            Path(folder, blob).unlink(missing_ok=True)
            advance(1)
    return Verification(ok=not problems, commits=commits, blobs=len(needed), problems=list(dict.fromkeys(problems)))
