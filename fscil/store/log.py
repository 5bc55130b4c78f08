"""A stream's numbered commits. Creating the next number is the only way to change a stream."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from more_itertools import consecutive_groups
from pydantic import ValidationError

from fscil.errors import Conflict, Corrupt, FscilError, Outage
from fscil.hashing import digest
from fscil.records import FORMAT, Commit, Receipt, Table
from fscil.store import format1, long_fields
from fscil.store.blobs import Blobs
from fscil.store.objects import Store
from fscil.store.tables import read_rows

DEFAULT_STREAM = "default"


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,119}", name):
        raise FscilError(f"{name!r} cannot name a {what}: use up to 120 letters, digits, dots, dashes and underscores.")
    return name


class Log:
    def __init__(self, store: Store, stream: str) -> None:
        self.store = store
        self.stream = check_name(stream, "stream")
        self.folder = f"streams/{stream}"
        self._last_seen: int | None = None
        self._last_ledger: tuple[Table, Mapping[str, Receipt]] | None = None

    def versions(self) -> list[int]:
        names = self.store.names(f"{self.folder}/log")
        return [int(name[:8]) for name in names if re.fullmatch(r"\d{8}\.json", name)]

    def has(self, version: int) -> bool:
        return self.store.exists(self._key(version))

    def newest_hinted(self) -> int | None:
        """The version that a writer last reported. It may lag behind the log, which alone decides."""
        hint = self.store.read(f"{self.folder}/newest") or b""
        return int(hint) if hint.isdigit() else None

    def find_head(self) -> Commit | None:
        """The newest commit. Two look-ups confirm a known or hinted one, where a listing would grow with the log."""
        if not self._is_head(self._last_seen):
            hinted = self.newest_hinted()
            self._last_seen = hinted if self._is_head(hinted) else max(self.versions(), default=None)
        return None if self._last_seen is None else self.read(self._last_seen)

    def head(self) -> Commit:
        if head := self.find_head():
            return head
        others = [name for name in self.store.names("streams") if name != self.stream]
        remedy = f"Pass --stream with one of: {', '.join(others)}" if others else "Check --store, or run `fscil init`"
        raise FscilError(f"There is no stream {self.stream!r} in {self.store.url}. {remedy}.")

    def at(self, version: int | None) -> Commit:
        """That version, or the head. Refuses a version whose model is gone."""
        head = self.head()
        if version is None or version == head.version:
            return head
        if not 0 <= version < head.version:
            raise FscilError(f"The stream {self.stream!r} has no version {version}; it has 0 to {head.version}.")
        if version in (pruned := self.pruned()):
            kept = (other for other in range(head.version + 1) if other not in pruned)
            nearest = sorted(sorted(kept, key=lambda other: abs(other - version))[:3])
            raise FscilError(
                f"Version {version} of {self.stream!r} was pruned, by `prune`, `erase` or live.keep_versions, so its "
                f"model is gone. The nearest that remain: {', '.join(map(str, nearest))}."
            )
        return self.read(version)

    def ledger(self, commit: Commit) -> Mapping[str, Receipt]:
        """The state of every batch, as of `commit`."""
        if self._last_ledger is None or self._last_ledger[0] != commit.ledger:
            rows = read_rows(Blobs(self.store), commit.ledger)
            self._last_ledger = (
                commit.ledger,
                {name: Receipt(files, withdrawn_at) for name, files, withdrawn_at in rows},
            )
        return self._last_ledger[1]

    def pruned(self) -> set[int]:
        """The versions that have given up their blobs. Their commits stay."""
        spans = (re.fullmatch(r"(\d+)-(\d+)", name) for name in self.store.names(f"{self.folder}/pruned"))
        return {version for span in spans if span for version in range(int(span[1]), int(span[2]) + 1)}

    def mark_pruned(self, versions: Iterable[int]) -> None:
        """Record each run of pruned versions as one empty file. A file goes only once a longer one covers it."""
        folder = f"{self.folder}/pruned"
        before = set(self.store.names(folder))
        runs = map(list, consecutive_groups(sorted(self.pruned() | set(versions))))
        after = {f"{run[0]}-{run[-1]}" for run in runs}
        for name in after - before:
            self.store.write(f"{folder}/{name}", b"")
        for name in before - after:
            self.store.delete(f"{folder}/{name}")

    def read(self, version: int) -> Commit:
        where = f"{self.store.url}/{self._key(version)}"
        data = self.store.read(self._key(version))
        if data is None:
            raise Corrupt(f"{where} is missing. Restore it from a backup.")
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                raise FscilError(
                    f"{where} has store format {fields['format']}, newer than the {FORMAT} that this fscil reads. "
                    "Upgrade fscil."
                )
            if fields.pop("checksum") != digest(fields):
                raise Corrupt(f"{where} does not match its checksum. Restore it from a backup.")
            if fields["format"] == 1:
                return format1.parse(fields)
            long_fields.move_in(self.store, self.folder, fields)
            return Commit.model_validate(fields)
        except ValidationError as error:
            raise FscilError(f"{where} was written by fscil {fields.get('package')}. Upgrade fscil.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise Corrupt(f"{where} is not a readable commit. Restore it from a backup.") from error

    def append(self, commit: Commit, parent: Commit | None = None) -> None:
        """Publish `commit`, or raise `Conflict`. The blobs that it adds to `parent` must be in the store."""
        for blob in set(commit.blobs()) - set(parent.blobs() if parent else ()):
            if not self.store.exists(f"blobs/{blob}"):
                raise Outage(f"The blob {blob} left the store before its commit. Run the command again.")
        fields = commit.model_dump(mode="json")
        long_fields.move_out(self.store, self.folder, fields)
        data = json.dumps({**fields, "checksum": digest(fields)}, separators=(",", ":")).encode()
        if not self.store.create(self._key(commit.version), data):
            raise Conflict(f"Another writer committed version {commit.version} of {self.stream!r} first.")
        self._last_seen = commit.version
        with suppress(Outage):  # only a hint
            self.store.write(f"{self.folder}/newest", str(commit.version).encode())

    def _is_head(self, version: int | None) -> bool:
        return version is not None and not self.has(version + 1) and self.has(version)

    def _key(self, version: int) -> str:
        return f"{self.folder}/log/{version:08d}.json"


def choose_log(store: Store, stream: str | None) -> Log:
    """The named stream; with no name, `default`, or else the store's only stream."""
    if stream is None:
        streams = store.names("streams")
        stream = streams[0] if len(streams) == 1 else DEFAULT_STREAM
    return Log(store, stream)
