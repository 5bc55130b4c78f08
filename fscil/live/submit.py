"""Check a batch now, and queue it in the inbox as one Parquet file."""

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

from fscil.cache import cache_folder
from fscil.catalogue.migration import upgraded
from fscil.catalogue.packs import check_images, write_table
from fscil.hashing import digest
from fscil.live import history
from fscil.live.committing import live_head
from fscil.live.inbox import inbox_key
from fscil.live.intake import Intake
from fscil.records import Commit, Record
from fscil.sources.files import ARCHIVES, MANIFESTS, SUCCESS
from fscil.sources.source import Source
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.notes import Notes
from fscil.urls import absolute, redact


class Submission(Record):
    """`images` counts those that the stream lacks, and `corrections` those that it has under other labels."""

    batch: str
    classes: list[str]
    images: int
    corrections: int
    notices: list[str]


def submit(log: Log, url: str, name: str | None = None) -> Submission:
    store, head, inbox = log.store, upgraded(log, live_head(log)), inbox_key(log)
    is_base = head.model is None and not store.names(inbox)
    with ExitStack() as stack:
        intake = Intake(Source(url, stack), None, head, Blobs(store), stack, None, is_base)
        collection = intake.collection
        check_images(collection, intake.new, intake.imagery)
        intake.require_sound()
        content = digest(sorted((s.id, s.label, s.part) for s in collection.samples), collection.descriptions)
        file, name = f"{content}.parquet", _folder_name(name or redact(absolute(url)).rpartition("/")[2])
        name = _free_name(log, head, name, file, intake.changes_anything)
        if not store.exists(f"{inbox}/{name}/{SUCCESS}"):
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder("tmp"))), file)
            write_table(collection, collection.samples, draft, portable=True)
            store.upload(f"{inbox}/{name}/{file}", draft)
            store.write(f"{inbox}/{name}/{SUCCESS}", b"")
        elif name in history.withdrawn(log, head) or name in Notes(log).read():
            history.requeue(log, name)
    classes = sorted({sample.label for sample in collection.samples})
    return Submission(
        batch=name, classes=classes, images=len(intake.new), corrections=intake.corrections, notices=intake.notices
    )


def _free_name(log: Log, head: Commit, wanted: str, file: str, changes_anything: bool) -> str:
    """The wanted name, unless other images have it, or these were learned under it and an edit has overruled them."""
    ledger, inbox = log.ledger(head), inbox_key(log)
    taken = ledger.keys() | log.store.names(inbox)
    for name in (wanted, f"{wanted}-{file[:8]}"):
        is_learned = name in ledger and ledger[name].withdrawn_at is None
        if name not in taken or (log.store.exists(f"{inbox}/{name}/{file}") and not (is_learned and changes_anything)):
            return name
    return f"{wanted}-{file[:8]}-{head.version}"


def _folder_name(name: str) -> str:
    suffixes = "|".join(map(re.escape, (*ARCHIVES, *MANIFESTS, ".parquet")))
    return re.sub(r"[^\w.-]+", "-", re.sub(f"(?i)({suffixes})$", "", name)).strip("._-")[:60] or "batch"
