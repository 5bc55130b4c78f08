"""An operator's decisions: create a stream, roll it back, queue a batch again, overrule the gate."""

from contextlib import suppress

from fscil.config import Experiment
from fscil.config.loading import differences
from fscil.errors import Conflict, FscilError
from fscil.live.inbox import inbox_key
from fscil.records import Commit, Receipt
from fscil.session.runner import check_backbones
from fscil.store.log import Log
from fscil.store.notes import Note, Notes


def create(log: Log, config: Experiment) -> Commit:
    """Creating a stream again with the same config changes nothing."""
    check_backbones(config)
    log.store.prepare()
    with suppress(Conflict):
        log.append(Commit(config=config))
    head = log.head()
    if head.config != config:
        changed = ", ".join(differences(head.config, config))
        raise FscilError(f"The stream {log.stream!r} exists with another config: {changed}. Choose another --stream.")
    if log.store.local:
        log.store.fs.makedirs(log.store.path(inbox_key(log)), exist_ok=True)
    return head


def live_head(log: Log) -> Commit:
    head = log.head()
    if head.split and head.version < head.split.sessions:
        raise FscilError(f"The stream {log.stream!r} is an unfinished benchmark. Finish it with the same `fscil run`.")
    return head


def withdrawn(head: Commit) -> list[str]:
    return [name for name, receipt in head.ledger.items() if receipt.withdrawn_at is not None]


def rollback(log: Log, version: int) -> Commit:
    """Append a commit with the model of `version`. Batches that it lacks are withdrawn, or they would be relearned."""
    target = log.at(version)
    while True:
        head = live_head(log)
        ledger = dict(target.ledger)
        for name, receipt in head.ledger.items():
            kept = target.ledger.get(name)
            if kept is None or kept.withdrawn_at is not None or kept.fingerprint != receipt.fingerprint:
                ledger[name] = Receipt(receipt.fingerprint, withdrawn_at=head.version + 1)
        commit = head.child("rollback", restores=version, model=target.model, metrics=target.metrics, ledger=ledger)
        with suppress(Conflict):
            log.append(commit, head)
            return commit


def requeue(log: Log, batch: str) -> None:
    """Have the next run try a withdrawn or set-aside batch again."""
    head, notes = live_head(log), Notes(log)
    if batch not in withdrawn(head) and not notes.find(batch):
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
    notes.write(note.model_copy(update={"state": "accepted"}))
