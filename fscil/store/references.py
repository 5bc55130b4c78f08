"""Which blobs each version needs: those that its commit names, and the packs that its catalogue names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fscil.errors import Corrupt
from fscil.records import Commit
from fscil.store import format1
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.objects import Store
from fscil.store.tables import read_segment


class _Version(NamedTuple):
    """A commit; or, if `inherited`, only the part of a format 1 commit on which later versions build."""

    stream: str
    version: int
    inherited: bool = False


_Node = str | _Version  # a string is the name of a blob


def packs_named(entries: Iterable[Mapping[str, Any]]) -> set[str]:
    """The packs that these entries of a catalogue name."""
    return {pack for entry in entries for pack in entry["packs"]}


class References:
    """A graph from versions to blobs. `encoders` names the folders of features that those versions use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._needs: dict[_Node, list[_Node]] = {}
        self._versions: set[_Version] = set()
        self.encoders: set[str] = set()

    def read_streams(self, beat: Callable[[], None] = lambda: None) -> None:
        """Add the versions that are neither pruned nor added yet. Refuses a log that has lost a commit."""
        for stream in self._store.names("streams"):
            log = Log(self._store, stream)
            hinted, pruned, versions = log.newest_hinted(), log.pruned(), log.versions()
            newest = max([*versions, -1 if hinted is None else hinted])
            for version in range(newest + 1):
                is_kept = version == newest or version not in pruned
                if is_kept and _Version(stream, version) not in self._versions:
                    try:
                        self.add(log, log.read(version))
                    except Corrupt:
                        if version == log.head().version or version not in log.pruned():  # else pruned meanwhile
                            raise
                    beat()

    def add(self, log: Log, commit: Commit) -> None:
        node = _Version(log.stream, commit.version)
        self._needs[node] = list(commit.blobs())
        self._versions.add(node)
        self.encoders.update(commit.model.features if commit.model else ())
        for segment in commit.catalogue.blobs():
            if segment not in self._needs:
                entries = read_segment(Blobs(self._store), segment)
                self._needs[segment] = list(packs_named(entries))
        if commit.format1:
            self._add_ancestors(log, commit, node)

    def needed(self) -> set[str]:
        return {node for node in _reachable(self._versions, self._needs) if isinstance(node, str)}

    def versions_that_need(self, blobs: Iterable[str]) -> dict[str, list[int]]:
        """By stream, in rising order."""
        needed_by = defaultdict(list)
        for node, needs in self._needs.items():
            for needed in needs:
                needed_by[needed].append(node)
        users = _reachable(blobs, needed_by)
        found = defaultdict(list)
        for user in sorted(version for version in self._versions if version in users):
            found[user.stream].append(user.version)
        return dict(found)

    def _add_ancestors(self, log: Log, commit: Commit, user: _Version) -> None:
        """Format 1 names a pack, or the base's weights, only in the commit that made them. Migration needs them all."""
        while True:
            node = _Version(log.stream, commit.version, inherited=True)
            self._needs[user].append(node)
            if node in self._needs:
                return
            self._needs[node] = [
                *commit.packs,
                *(format1.trained_parts(commit).values() if commit.kind == "base" else ()),
            ]
            earlier = format1.built_on(commit)
            if earlier is None:
                return
            commit, user = log.read(earlier), node


def _reachable(start: Iterable[_Node], edges: Mapping[_Node, list[_Node]]) -> set[_Node]:
    found = set(start)
    frontier = found
    while frontier := {target for node in frontier for target in edges.get(node, ())} - found:
        found |= frontier
    return found
