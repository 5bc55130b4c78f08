"""What lies in a stream's inbox, and which of it is due. Only listings are read here, and nothing is changed."""

import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace

from fscil.hashing import digest
from fscil.records import Commit, Receipt
from fscil.sources import files
from fscil.sources.files import File, Location
from fscil.sources.threads import threaded
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.notes import Note, Notes
from fscil.store.tables import read_rows

RECENT = 8
SETTLE_SECONDS = 3.0
LOOSE = "(loose files)"


@dataclass(frozen=True)
class Arrival:
    """One folder or archive in the inbox, as listed at one moment."""

    name: str
    url: str
    files: list[File]

    @property
    def fingerprint(self) -> str:
        """Changes when a file that matters is added, replaced or removed."""
        return digest(sorted((f.path, f.size, f.stamp) for f in self.files if not files.is_sidecar(f)))

    def files_unchanged(self) -> bool:
        """Whether the files are still as listed.

        A recursive copy sends `_SUCCESS` before the images beside it. So if images are newer than that mark, this first
        waits until they have been left alone for a moment.
        """
        if any(file.name == files.SUCCESS and file.arrived < self.ended for file in self.files):
            time.sleep(min(SETTLE_SECONDS, max(0, self.ended + SETTLE_SECONDS - time.time())))
        folder, _, name = self.url.rpartition("/")
        found = Location(folder, confined=True).child(name)
        return replace(self, files=found if isinstance(found, list) else [found]).fingerprint == self.fingerprint

    @property
    def marked(self) -> bool:
        return any(file.path == files.SUCCESS for file in self.files)

    @property
    def began(self) -> float:
        return min(file.arrived for file in self.files)

    @property
    def ended(self) -> float:
        return max(file.arrived for file in self.files)


@dataclass
class Survey:
    ready: list[Arrival] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    rejected: list[Note] = field(default_factory=list)


def inbox_key(log: Log) -> str:
    return f"{log.folder}/inbox"


def is_settled(receipt: Receipt | None, fingerprint: str, note: Note | None) -> bool:
    """Whether a batch, in this state, needs nothing more: it is learned, withdrawn or holds nothing new."""
    if receipt and receipt.withdrawn_at is not None:
        return note is None or note.version < receipt.withdrawn_at
    repeats = note and note.state == "nothing-new" and note.fingerprint == fingerprint
    return bool(receipt and (receipt.fingerprint == fingerprint or repeats))


def set_aside(fingerprint: str, note: Note | None) -> bool:
    return bool(note and note.state in ("rejected", "held") and note.fingerprint == fingerprint)


def survey(log: Log, head: Commit, thorough: bool = True) -> Survey:
    """Unless `thorough`, look for late files only in the `RECENT` last batches, so that the cost does not grow."""
    notes, ledger = Notes(log).read(), log.ledger(head)
    recent = {row[0] for row in read_rows(Blobs(log.store), head.ledger)[-RECENT:]}
    skipped = set() if thorough else ledger.keys() - recent - notes.keys()
    arrivals = [
        arrival
        for arrival in list_arrivals(log, skipped)
        if not is_settled(ledger.get(arrival.name), arrival.fingerprint, notes.get(arrival.name))
    ]
    # The base is the batch that began first, and stays the base while it is being mended.
    candidates = [arrival for arrival in arrivals if head.model is None and arrival.name != LOOSE]
    base = min(candidates, key=lambda arrival: (arrival.name not in notes, arrival.began, arrival.name), default=None)
    found = Survey()
    quiet = head.policy.quiet_seconds
    for arrival in sorted(arrivals, key=lambda arrival: (arrival is not base, arrival.ended, arrival.name)):
        if arrival.name == LOOSE:
            reason = f"{arrival.files[0].path} lies directly in the inbox. Put it in BATCH/CLASS/."
            found.rejected.append(Note(batch=LOOSE, fingerprint="", version=0, state="rejected", reason=reason))
        elif set_aside(arrival.fingerprint, notes.get(arrival.name)):
            found.rejected.append(notes[arrival.name])
        elif base and arrival is not base:
            state = "was rejected" if set_aside(base.fingerprint, notes.get(base.name)) else "is not learned yet"
            found.waiting[arrival.name] = f"waits for the base batch {base.name!r}, which {state}"
        elif base and not arrival.marked:
            found.waiting[arrival.name] = f"is the base batch, so it waits for a {files.SUCCESS} file in its folder"
        elif not arrival.marked and time.time() - arrival.ended < quiet:
            found.waiting[arrival.name] = f"waits for a {files.SUCCESS} file, or for {quiet:g} quiet seconds"
        else:
            found.ready.append(arrival)
    return found


def list_arrival(log: Log, name: str) -> Arrival | None:
    return next(list_arrivals(log, set(log.store.names(inbox_key(log))) - {name}), None)


def list_arrivals(log: Log, skipped: Container[str] = ()) -> Iterator[Arrival]:
    url = f"{log.store.url}/{inbox_key(log)}"
    inbox, present = Location(url, confined=True), log.store.names(inbox_key(log))
    names = [name for name in present if name not in skipped and not files.is_litter(name)]
    contents: Iterable[File | list[File]]
    if log.store.local:
        contents = map(inbox.child, names)
    elif len(names) > max(RECENT, len(present) / 2):
        listed = inbox.children()
        contents = (listed.get(name, []) for name in names)
    else:
        contents = threaded(inbox.child, names, 16, chunk=1)

    loose = []
    for name, found in zip(names, contents, strict=True):
        if isinstance(found, list):
            if any(not files.is_sidecar(file) for file in found):
                yield Arrival(name, f"{url}/{name}", found)
        elif found.is_a(*files.ARCHIVES, ".parquet") or found.stamp == "link":
            yield Arrival(name, f"{url}/{name}", [found])
        elif found.is_a(*files.IMAGES):
            loose.append(found)
    if loose:
        yield Arrival(LOOSE, url, loose)
