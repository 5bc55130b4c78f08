"""Learn what is due in the inbox: each batch once, one version each, whoever else is trying."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Literal

from filelock import Timeout

from fscil.cache import machine_lock
from fscil.console import log as logger
from fscil.errors import BadInput, Conflict
from fscil.live.gate import rejection_reason
from fscil.live.history import live_head
from fscil.live.inbox import Arrival, is_settled, set_aside, survey
from fscil.records import Commit, Job, Metrics, Record
from fscil.session.runner import Runner, publish
from fscil.store.blobs import writing
from fscil.store.log import Log
from fscil.store.notes import Note, Notes


class Outcome(Record):
    batch: str
    state: Literal["learned", "rejected", "held", "nothing-new"]
    reason: str = ""
    version: int | None = None
    metrics: Metrics | None = None


def learn_pending(log: Log, learn: Callable[[Arrival], Outcome | None], wait: bool = True) -> list[Outcome]:
    """Call `learn` on each batch that is due, until none is.

    The lock only saves work; the log keeps learners apart. Without `wait`, a learner on this machine is left to it.
    """
    outcomes, thorough = [], False
    with suppress(Timeout), machine_lock(log.store.url, log.stream).acquire(blocking=wait):
        while True:
            # New batches first, so that their promotion does not wait for a listing of every old one.
            ready = survey(log, live_head(log), thorough).ready
            if thorough and not ready:
                break
            outcomes += [outcome for arrival in ready if (outcome := learn(arrival))]
            thorough = not ready
    return outcomes


def learn_batch(log: Log, arrival: Arrival, runner: Runner) -> Outcome | None:
    """None if another learner was first or the files changed. An outage is raised, and leaves the batch pending."""
    notes = Notes(log)
    while True:
        head = log.head()
        note = notes.find(arrival.name)
        if is_settled(arrival.name, arrival.fingerprint, head, note) or set_aside(arrival.fingerprint, note):
            return None
        if not arrival.files_unchanged():
            return None
        accepted = bool(note and note.state == "accepted" and note.fingerprint == arrival.fingerprint)
        try:
            outcome = _attempt(log, head, arrival, runner, accepted)
        except Conflict:
            continue
        except BadInput as error:
            outcome = Outcome(batch=arrival.name, state="rejected", reason=str(error))
        if outcome.state == "learned":
            if note:
                notes.clear(arrival.name)
            logger.info("%s is version %d.", arrival.name, outcome.version)
            return outcome
        if not log.has(head.version + 1):  # else it was judged against a model that is no longer served
            judged = outcome.model_dump(include={"batch", "state", "reason"})
            notes.write(Note(**judged, fingerprint=arrival.fingerprint, version=head.version))
            logger.warning("%s is set aside. %s", arrival.name, outcome.reason)
            return outcome


def _attempt(log: Log, head: Commit, arrival: Arrival, runner: Runner, accepted: bool) -> Outcome:
    from fscil.live.intake import examine
    from fscil.sources.source import Source

    with writing(log.store) as blobs:
        with ExitStack() as stack:
            source = Source(arrival.url, stack, confined=True)
            intake = examine(source, arrival.files, head, blobs, stack, is_base=head.model is None)
            batch = intake.store(blobs, arrival.name, arrival.fingerprint)
        receipt = head.ledger.get(arrival.name)
        if batch.train or batch.test:
            proposal = runner(Job(store=log.store.url, writer=str(blobs.writer), parent=head, batch=batch))
            if not accepted and (reason := rejection_reason(proposal, head)):
                return Outcome(batch=arrival.name, state="held", reason=reason, metrics=proposal.metrics)
        elif receipt and receipt.withdrawn_at is None:
            return Outcome(batch=arrival.name, state="nothing-new", reason="Its files changed, but no image is new.")
        else:
            proposal = head.child("incremental", batch, model=head.model, metrics=head.metrics)
        publish(log, proposal, head)
    return Outcome(batch=arrival.name, state="learned", version=proposal.version, metrics=proposal.metrics)
