"""Remove images from a whole store for good: from its packs, features, models and queued submissions.

Every step can be repeated, so an `erase` that was cut short is finished by running it again.
"""

import tempfile
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from fscil.cache import cache_folder, forget_images, mentions
from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.entries import rows_of, with_rows
from fscil.catalogue.features import add_features, read_features
from fscil.catalogue.migration import upgraded
from fscil.catalogue.packs import copy_without
from fscil.console import counted
from fscil.errors import BadInput
from fscil.hashing import content_id
from fscil.live.committing import Draft, commit_change
from fscil.live.copies import Copies, InboxCopy
from fscil.live.edits import Erased, require_a_class
from fscil.live.inbox import inbox_key, is_settled, list_arrival
from fscil.records import Commit, Table
from fscil.session.runner import Runner
from fscil.sources.collection import read_item
from fscil.sources.files import SUCCESS
from fscil.sources.source import unlabelled_items
from fscil.store.blobs import Blobs
from fscil.store.erased import bar, erased_ids
from fscil.store.gc import collect
from fscil.store.log import Log
from fscil.store.notes import Note, Notes
from fscil.store.references import References, packs_named


class Erasure:
    """Making one only looks: it finds the images of `sources` in the store, and refuses what cannot be done."""

    def __init__(self, log: Log, sources: Sequence[str]) -> None:
        self._log, self._store = log, log.store
        log.head()
        self._paths, sizes = _identify(sources)
        self._copies = Copies(self._store, sizes)
        self._in_inboxes = list(self._copies.in_inboxes())
        found = erased_ids(self._store).union(*self._copies.packs().values(), *(copy.ids for copy in self._in_inboxes))
        self._strangers = [path for id_, path in self._paths.items() if id_ not in found]
        self.images = len(self._paths) - len(self._strangers)
        if not self.images:
            raise BadInput(
                f"The store has no copy of {self._strangers[0]}{' or the others' * (len(self._strangers) > 1)}. "
                "An image is known by the bytes of its file, so name the very file that was submitted."
            )
        self.versions = self._versions_with_the_images()
        self._trained_on: dict[str, int] = {}
        for stream in self._store.names("streams"):
            other = Log(self._store, stream)
            if head := other.find_head():
                self._check(other, head)

    def carry_out(self, runner: Runner) -> Erased:
        """Each stream that serves a model with the images gets a version without them, which no gate can hold."""
        store, ids = self._store, self._paths.keys()
        bar(store, ids - erased_ids(store))
        for copy in self._in_inboxes:
            if copy.is_submission:
                _rewrite_submission(copy)
        pruned: dict[str, list[int]] = {}
        inexact: list[str] = []
        notices = [f"The store had no copy of {path}. It is barred all the same." for path in self._strangers]
        while affected := self._versions_with_the_images():  # again, for what other writers committed meanwhile
            for stream, versions in affected.items():
                log = Log(store, stream)
                if log.head().version in versions:
                    done = commit_change(log, self._draft, runner, force=True, head_of=Log.head)
                    inexact += [f"Stream {stream}: {done.inexact}"] if done.inexact else []
                log.mark_pruned(versions)
                pruned[stream] = [*pruned.get(stream, ()), *versions]
        self._delete_what_is_left()
        return Erased(
            version=self._log.head().version,
            images=self.images,
            pruned=pruned,
            exact=not (self._trained_on or inexact),
            not_reached=self._not_reached(),
            notices=[*notices, *inexact],
        )

    def _versions_with_the_images(self) -> dict[str, list[int]]:
        references = References(self._store)
        references.read_streams()
        return references.versions_that_need(self._copies.packs())

    def _check(self, log: Log, head: Commit) -> None:
        """Note whether the stream's encoder was trained on the images, and refuse to leave it without a class."""
        is_affected = head.version in self.versions.get(log.stream, ())
        if head.model is None or (head.format1 and not is_affected):
            return
        blobs, head = Blobs(self._store), upgraded(log, head)
        if trained := sum(map(read_catalogue(blobs, head).is_trained_on, self._paths)):
            self._trained_on[log.stream] = trained
        if is_affected:
            require_a_class(blobs, head.replace(catalogue=_catalogue_without(blobs, head, self._paths, {})), log.stream)

    def _draft(self, parent: Commit, blobs: Blobs) -> Draft:
        in_use = packs_named(read_catalogue(blobs, parent).all_entries)
        rewritten = {pack: self._rewrite_pack(blobs, parent, pack) for pack in in_use & self._copies.packs().keys()}
        catalogue = _catalogue_without(blobs, parent, self._paths, rewritten)
        commit = parent.child(
            "erase",
            detail=counted(self.images, "image"),
            catalogue=catalogue,
            packs=sorted(packs_named(catalogue.rows) - in_use),
            split=None if parent.is_unfinished_benchmark else parent.split,  # its remaining sessions no longer apply
        )
        return Draft(commit)

    def _rewrite_pack(self, blobs: Blobs, parent: Commit, pack: str) -> str:
        """A copy of the pack without the images. The features of the others go with them."""
        rewritten = blobs.put(".parquet", partial(copy_without, blobs.fetch(pack), self._paths))
        for encoder in parent.model.features if parent.model else ():
            vectors = read_features(self._store, encoder, pack)
            add_features(
                self._store, encoder, rewritten, {id_: v for id_, v in vectors.items() if id_ not in self._paths}
            )
        return rewritten

    def _delete_what_is_left(self) -> None:
        """Packs go even if a writer has pinned them. Its commit then fails, and its retry leaves the images out."""
        store = self._store
        for pack in self._copies.packs():
            for encoder in store.names("features"):
                store.delete(f"features/{encoder}/{pack}")
            store.delete(f"blobs/{pack}")
        for key in store.unfinished_writes():
            if mentions(Path(store.path(key)), self._paths):
                store.delete(key)
        collect(store)
        forget_images(self._paths, kept_blobs=set(store.names("blobs")))

    def _not_reached(self) -> list[str]:
        uploads = [copy.url for copy in self._in_inboxes if not copy.is_submission]
        found = [f"{url}, which was uploaded to the inbox. Delete it yourself." for url in uploads]
        for stream, count in self._trained_on.items():
            found.append(
                f"The weights of the encoder of the stream {stream!r}, which was trained on {count} of the images."
            )
        if self._store.names("pins") or self._store.names("checkpoints"):
            found.append(
                "The models and checkpoints of sessions that are running or were killed. Once none runs, "
                "`fscil gc --abandoned-after 0` deletes them."
            )
        return [*found, "The files that you named, exported models and reports, backups, and other machines' caches."]


def _identify(sources: Sequence[str]) -> tuple[dict[str, str], dict[str, int]]:
    """The path and the size of each image of the sources, by id."""
    paths, sizes, faults = {}, {}, list[str]()
    with ExitStack() as stack:
        for item in unlabelled_items(sources, stack, faults):
            try:
                data = read_item(item)
            except BadInput as error:
                faults.append(f"{item.path} {error}.")
                continue
            id_ = content_id(data)
            paths[id_], sizes[id_] = item.path, len(data)
    if faults or not paths:
        raise BadInput.listing(faults or ["Name the images to erase."])
    return paths, sizes


def _catalogue_without(blobs: Blobs, commit: Commit, ids: Container[str], new_packs: Mapping[str, str]) -> Table:
    """Every entry, withdrawn ones too, less the rows of `ids`, and with packs replaced as `new_packs` says."""
    entries = []
    for entry in read_catalogue(blobs, commit).all_entries:
        kept = (row._replace(pack=new_packs.get(row.pack, row.pack)) for row in rows_of(entry) if row.id not in ids)
        entries.append(with_rows(entry, kept))
    return Table(rows=tuple(entries))


def _rewrite_submission(copy: InboxCopy) -> None:
    """Take the images out of a file that `submit` queued, without making a learned batch look changed."""
    log, name = copy.log, copy.arrival.name
    head, notes, folder = log.head(), Notes(log), f"{inbox_key(log)}/{name}"
    receipt = log.ledger(head).get(name)
    was_learned = (
        receipt and not receipt.withdrawn_at and is_settled(receipt, copy.arrival.fingerprint, notes.find(name))
    )
    with tempfile.TemporaryDirectory(dir=cache_folder("tmp")) as scratch, copy.file.open() as file:
        rewritten = Path(scratch, copy.file.path)
        if copy_without(file, copy.ids, rewritten):
            log.store.upload(f"{folder}/{copy.file.path}", rewritten)
        else:
            log.store.delete(f"{folder}/{copy.file.path}")
            log.store.delete(f"{folder}/{SUCCESS}")
    if was_learned and (arrival := list_arrival(log, name)):
        notes.write(Note(batch=name, fingerprint=arrival.fingerprint, version=head.version, state="nothing-new"))
