"""Learn what is due in the inbox: each batch once, one version each, whoever else is trying."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Literal

from filelock import Timeout

from fscil.cache import machine_lock, trim_cache
from fscil.console import log as logger
from fscil.errors import BadInput, FscilError
from fscil.live.committing import Draft, Held, commit_change, live_head
from fscil.live.inbox import Arrival, is_settled, set_aside, survey
from fscil.records import Commit, Metrics, Record
from fscil.session.runner import Runner
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.notes import Note, Notes
from fscil.urls import redact

_ATTEMPTS = 3  # at a batch that fails for an unforeseen cause


class Outcome(Record):
    """`exact` is false if the batch corrects labels on which the encoder was trained. `notices` then explain."""

    batch: str
    state: Literal["learned", "rejected", "held", "nothing-new"]
    reason: str = ""
    version: int | None = None
    metrics: Metrics | None = None
    exact: bool = True
    notices: list[str] = []


class _NotDue(Exception):
    """Another learner was first, or the batch's files have changed."""


class _NothingNew(BadInput):
    pass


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
    if outcomes:
        trim_cache()
    return outcomes


def learn_batch(log: Log, arrival: Arrival, runner: Runner) -> Outcome | None:
    """None if the batch is not due after all. A failure of the store, the cluster or the config leaves it pending."""
    notes, version = Notes(log), log.head().version
    try:
        outcome = _learn_or_judge(log, arrival, runner)
    except _NotDue:
        return None
    if outcome.state == "learned":
        notes.clear(arrival.name)
        for notice in outcome.notices:
            logger.warning("%s: %s", arrival.name, notice)
        logger.info("%s is version %d.", arrival.name, outcome.version)
    else:
        judged = outcome.model_dump(include={"batch", "state", "reason"})
        notes.write(Note(**judged, fingerprint=arrival.fingerprint, version=version))
        logger.warning("%s is set aside. %s", arrival.name, outcome.reason)
    return outcome


def _learn_or_judge(log: Log, arrival: Arrival, runner: Runner) -> Outcome:
    for _ in range(_ATTEMPTS):
        try:
            return _learn(log, arrival, runner)
        except Held as held:
            reason = f"{held} Mend its labels, or promote it with `fscil accept`."
            return Outcome(batch=arrival.name, state="held", reason=reason, metrics=held.metrics)
        except BadInput as error:
            state: Literal["nothing-new", "rejected"] = "nothing-new" if isinstance(error, _NothingNew) else "rejected"
            return Outcome(batch=arrival.name, state=state, reason=str(error))
        except (_NotDue, FscilError, OSError):
            raise
        except Exception as error:  # whatever one batch sets off, the later ones must get their turn
            if os.environ.get("FSCIL_DEBUG"):
                raise
            cause = redact(f"{type(error).__name__}: {error}")
    reason = f"Learning it failed {_ATTEMPTS} times, last with {cause}. `fscil requeue` tries it again."
    return Outcome(batch=arrival.name, state="rejected", reason=reason)


def _learn(log: Log, arrival: Arrival, runner: Runner) -> Outcome:
    from fscil.live.intake import Intake
    from fscil.sources.source import Source

    notices: list[str] = []

    def add_batch(parent: Commit, blobs: Blobs) -> Draft:
        receipt, note = log.ledger(parent).get(arrival.name), Notes(log).find(arrival.name)
        is_done = is_settled(receipt, arrival.fingerprint, note) or set_aside(arrival.fingerprint, note)
        if is_done or not arrival.files_unchanged():
            raise _NotDue
        with ExitStack() as stack:
            source = Source(arrival.url, stack, confined=True)
            intake = Intake(source, arrival.files, parent, blobs, stack, arrival.name, is_base=parent.model is None)
            if receipt and receipt.withdrawn_at is None and not (intake.changes_anything or source.faults):
                raise _NothingNew("Its files changed, but no image, label or description is new.")
            notices[:] = intake.notices
            return intake.draft(arrival.name, arrival.fingerprint)

    note = Notes(log).find(arrival.name)
    accepted = bool(note and note.state == "accepted" and note.fingerprint == arrival.fingerprint)
    done = commit_change(log, add_batch, runner, force=accepted)
    return Outcome(
        batch=arrival.name,
        state="learned",
        version=done.commit.version,
        metrics=done.commit.metrics,
        exact=done.inexact is None,
        notices=[*notices, *filter(None, [done.inexact])],
    )
