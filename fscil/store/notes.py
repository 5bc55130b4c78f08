"""What is known about a batch that has no commit: why it was set aside, or what the operator decided."""

from typing import Literal

from fscil.hashing import digest
from fscil.records import Record
from fscil.store.log import Log


class Note(Record):
    """Holds while the batch's files keep `fingerprint`. `version` is the head it was written against."""

    batch: str
    fingerprint: str
    version: int
    state: Literal["rejected", "held", "accepted", "requeued", "nothing-new"]
    reason: str = ""


class Notes:
    def __init__(self, log: Log) -> None:
        self._store = log.store
        self._folder = f"{log.folder}/notes"

    def read(self) -> dict[str, Note]:
        documents = (self._store.read(f"{self._folder}/{name}") for name in self._store.names(self._folder))
        notes = (Note.model_validate_json(document) for document in documents if document)
        return {note.batch: note for note in notes}

    def find(self, batch: str) -> Note | None:
        document = self._store.read(self._key(batch))
        return Note.model_validate_json(document) if document else None

    def write(self, note: Note) -> None:
        self._store.write(self._key(note.batch), note.model_dump_json().encode())

    def clear(self, batch: str) -> None:
        self._store.delete(self._key(batch))

    def _key(self, batch: str) -> str:
        return f"{self._folder}/{digest(batch)}.json"
