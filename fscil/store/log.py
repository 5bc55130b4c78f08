"""A stream's numbered commits. Creating the next number is the only way to change a stream."""

import json
import re

from pydantic import ValidationError

from fscil.errors import Conflict, Corrupt, FscilError, Outage
from fscil.hashing import digest
from fscil.records import FORMAT, Commit
from fscil.store.objects import Store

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

    def versions(self) -> list[int]:
        names = self.store.names(f"{self.folder}/log")
        return [int(name[:8]) for name in names if re.fullmatch(r"\d{8}\.json", name)]

    def has(self, version: int) -> bool:
        return self.store.exists(self._key(version))

    def find_head(self) -> Commit | None:
        """Two look-ups confirm the head last seen, where a listing would grow with the log."""
        last = self._last_seen
        if last is None or self.has(last + 1) or not self.has(last):
            last = self._last_seen = max(self.versions(), default=None)
        return None if last is None else self.read(last)

    def head(self) -> Commit:
        if head := self.find_head():
            return head
        others = [name for name in self.store.names("streams") if name != self.stream]
        remedy = f"Pass --stream with one of: {', '.join(others)}" if others else "Check --store, or run `fscil init`"
        raise FscilError(f"There is no stream {self.stream!r} in {self.store.url}. {remedy}.")

    def at(self, version: int | None) -> Commit:
        """That version, or the head."""
        head = self.head()
        if version is not None and not 0 <= version <= head.version:
            raise FscilError(f"The stream {self.stream!r} has no version {version}; it has 0 to {head.version}.")
        return head if version in (None, head.version) else self.read(version or 0)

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
        data = json.dumps({**fields, "checksum": digest(fields)}, separators=(",", ":")).encode()
        if not self.store.create(self._key(commit.version), data):
            raise Conflict(f"Another writer committed version {commit.version} of {self.stream!r} first.")
        self._last_seen = commit.version

    def _key(self, version: int) -> str:
        return f"{self.folder}/log/{version:08d}.json"


def choose_log(store: Store, stream: str | None) -> Log:
    """The named stream; with no name, `default`, or else the store's only stream."""
    if stream is None:
        streams = store.names("streams")
        stream = streams[0] if len(streams) == 1 else DEFAULT_STREAM
    return Log(store, stream)
