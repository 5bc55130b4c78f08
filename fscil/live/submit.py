"""Check a batch now, and queue it in the inbox as one Parquet file."""

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

from fscil.cache import cache_folder
from fscil.catalogue.tables import check_images, write_table
from fscil.hashing import digest
from fscil.live import history
from fscil.live.inbox import inbox_key
from fscil.live.intake import examine
from fscil.records import Record
from fscil.sources.files import ARCHIVES, MANIFESTS, SUCCESS
from fscil.sources.source import Source
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.notes import Notes
from fscil.urls import absolute, redact


class Submission(Record):
    """`images` counts those that the stream does not have yet."""

    batch: str
    classes: list[str]
    images: int


def submit(log: Log, url: str, name: str | None = None) -> Submission:
    store, head, inbox = log.store, history.live_head(log), inbox_key(log)
    is_base = head.model is None and not store.names(inbox)
    with ExitStack() as stack:
        intake = examine(Source(url, stack), None, head, Blobs(store), stack, is_base)
        collection = intake.collection
        check_images(collection, [*intake.train, *intake.test], intake.imagery)
        intake.require_sound()
        content = digest(sorted((s.id, s.label, s.part) for s in collection.samples), collection.descriptions)
        file, name = f"{content}.parquet", _folder_name(name or redact(absolute(url)).rpartition("/")[2])
        taken = name in head.ledger or name in store.names(inbox)
        if taken and not store.exists(f"{inbox}/{name}/{file}"):
            name = f"{name}-{content[:8]}"
        if not store.exists(f"{inbox}/{name}/{SUCCESS}"):
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder("tmp"))), file)
            write_table(collection, collection.samples, draft, portable=True)
            store.upload(f"{inbox}/{name}/{file}", draft)
            store.write(f"{inbox}/{name}/{SUCCESS}", b"")
        elif name in history.withdrawn(head) or name in Notes(log).read():
            history.requeue(log, name)
    classes = sorted({sample.label for sample in collection.samples})
    return Submission(batch=name, classes=classes, images=len(intake.train) + len(intake.test))


def _folder_name(name: str) -> str:
    suffixes = "|".join(map(re.escape, (*ARCHIVES, *MANIFESTS, ".parquet")))
    return re.sub(r"[^\w.-]+", "-", re.sub(f"(?i)({suffixes})$", "", name)).strip("._-")[:60] or "batch"
