"""An operator's decisions that need no session: create a stream, roll it back, requeue or accept a batch."""

from collections.abc import Iterator
from contextlib import suppress

from fscil.config import Experiment
from fscil.config.loading import differences
from fscil.errors import Conflict, FscilError
from fscil.live.committing import Draft, commit_change, live_head
from fscil.live.inbox import inbox_key
from fscil.records import Commit, Receipt, Settings
from fscil.session.runner import check_backbones, run_here
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.notes import Note, Notes
from fscil.store.references import packs_named
from fscil.store.tables import read_rows

_REMEDY = "Choose another --stream, or change live.* and engine.* with `fscil set`."


def create(log: Log, config: Experiment) -> Commit:
    """Creating a stream again with the same config changes nothing."""
    check_backbones(config)
    log.store.prepare()
    with suppress(Conflict):
        log.append(Commit(settings=Settings.of(config)))
    head = log.head()
    if config not in (head.config, log.read(0).config):  # `set` may have changed it since
        changed = ", ".join(differences(head.config, config))
        raise FscilError(f"The stream {log.stream!r} exists with another config: {changed}. {_REMEDY}")
    if log.store.local:
        log.store.fs.makedirs(log.store.path(inbox_key(log)), exist_ok=True)
    return head


def withdrawn(log: Log, commit: Commit) -> list[str]:
    return [name for name, receipt in log.ledger(commit).items() if receipt.withdrawn_at is not None]


def rollback(log: Log, version: int) -> Commit:
    """Append a commit with the model, catalogue, classes and settings of `version`."""
    from fscil.catalogue.classes import ClassTable
    from fscil.catalogue.migration import upgraded

    def restore(parent: Commit, blobs: Blobs) -> Draft:
        target = upgraded(log, log.at(version))
        blobs.pin([*target.blobs(), *packs_named(read_rows(blobs, target.catalogue))])
        log.at(version)  # refuses a version that was pruned before those pins took hold
        commit = parent.child(
            "rollback",
            restores=version,
            detail=f"to version {version}",
            **{name: getattr(target, name) for name in ("catalogue", "model", "metrics")},
            settings=_settings_to_restore(parent, target),
            classes=ClassTable(target.classes).reserving(ClassTable(parent.classes)).records,
            ledger=parent.ledger.extended(*_receipts_to_restore(log, parent, target)),
        )
        return Draft(commit)

    return commit_change(log, restore, run_here).commit


def _settings_to_restore(head: Commit, target: Commit) -> Settings:
    """The target's, but with the more generous retention of the two, since pruning cannot be undone."""
    limits = [head.policy.keep_versions, target.policy.keep_versions]
    keep = max(filter(None, limits)) if all(limits) else None
    return target.settings.replace(policy=target.settings.policy | {"keep_versions": keep})


def _receipts_to_restore(log: Log, head: Commit, target: Commit) -> Iterator[tuple[str, str, int | None]]:
    """What the target had not learned is withdrawn, or the next run would learn it again."""
    earlier = log.ledger(target)
    for name, receipt in log.ledger(head).items():
        restored = earlier.get(name)
        if restored is None or restored.withdrawn_at is not None or restored.fingerprint != receipt.fingerprint:
            restored = Receipt(receipt.fingerprint, receipt.withdrawn_at or head.version + 1)
        if restored != receipt:
            yield name, *restored


def requeue(log: Log, batch: str) -> None:
    """Have the next run try a withdrawn or set-aside batch again."""
    head, notes = live_head(log), Notes(log)
    if batch not in withdrawn(log, head) and not notes.find(batch):
        raise FscilError(
            f"The batch {batch!r} is neither withdrawn nor set aside. `fscil status` lists those that are."
        )
    if batch not in log.store.names(inbox_key(log)):
        raise FscilError(f"The batch {batch!r} is no longer in the inbox. Submit its images again.")
    notes.write(Note(batch=batch, fingerprint="", version=head.version, state="requeued"))


def accept(log: Log, batch: str) -> None:
    """Let a batch that the gate held back through, as long as its files stay as they were judged."""
    notes = Notes(log)
    note = notes.find(batch)
    if note is None or note.state not in ("held", "accepted"):
        raise FscilError(f"The gate is not holding a batch {batch!r}. `fscil status` lists what it holds.")
    notes.write(note.replace(state="accepted"))
