"""The one way in which a live stream changes: draft the next version, derive its model, pass the gate, commit."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from fscil.console import log as logger
from fscil.errors import BadInput, Conflict, Corrupt, FscilError
from fscil.live.gate import rejection_reason
from fscil.live.pruning import prune
from fscil.records import Commit, Imagery, Job, Metrics
from fscil.session.runner import Runner
from fscil.store.blobs import Blobs, writing
from fscil.store.log import Log
from fscil.store.tables import with_tables_stored


class Draft(NamedTuple):
    """A child commit that still has its parent's model. The base batch also fixes `imagery`."""

    commit: Commit
    imagery: Imagery | None = None


# From the head, in format 2, to the next version. It is called again if another writer commits first.
Change = Callable[[Commit, Blobs], Draft]


class Committed(NamedTuple):
    """`inexact` says why the model is not that of a stream which always had these labels, if it is not."""

    commit: Commit
    inexact: str | None


class Held(BadInput):
    """The gate refused the new version."""

    def __init__(self, reason: str, metrics: Metrics | None = None) -> None:
        super().__init__(reason)
        self.metrics = metrics


def live_head(log: Log) -> Commit:
    head = log.head()
    if head.is_unfinished_benchmark:
        raise FscilError(
            f"The stream {log.stream!r} is an unfinished benchmark. Finish it with the same `fscil run`, and "
            f"--stream {log.stream}."
        )
    return head


def commit_change(
    log: Log, change: Change, runner: Runner, force: bool = False, head_of: Callable[[Log], Commit] = live_head
) -> Committed:
    """Make one version, or raise and change nothing. `force` overrules the gate."""
    while True:
        head = head_of(log)
        try:
            with writing(log.store) as blobs:
                done = _attempt(log, blobs, head, change, runner, force)
        except (Conflict, BadInput, Corrupt):
            # A refusal by a version that is no longer served counts for nothing, and its blobs may have been pruned.
            if log.has(head.version + 1):
                continue
            raise
        _apply_retention(log, done.commit)
        return done


def needs_session(blobs: Blobs, parent: Commit, draft: Commit) -> bool:
    from fscil.catalogue.contents import read_catalogue

    if draft.restores is not None:
        return False
    return not read_catalogue(blobs, draft).gives_same_model(read_catalogue(blobs, parent))


def publish(log: Log, blobs: Blobs, proposal: Commit, parent: Commit) -> Commit:
    """Append the commit, and drop the checkpoints that a base session no longer needs."""
    commit = with_tables_stored(blobs, proposal).replace(nonce=uuid.uuid4().hex, created=datetime.now(UTC))
    log.append(commit, parent)
    for name in log.store.names("checkpoints") if commit.kind == "base" else ():
        if name.startswith(f"{commit.learned().base.key}."):
            log.store.delete(f"checkpoints/{name}")
    return commit


def _attempt(log: Log, blobs: Blobs, head: Commit, change: Change, runner: Runner, force: bool) -> Committed:
    from fscil.catalogue.migration import upgraded
    from fscil.live.exactness import inexactness

    parent = with_tables_stored(blobs, upgraded(log, head))
    draft, imagery = change(parent, blobs)
    proposal = draft = with_tables_stored(blobs, draft)
    inexact = None
    if needs_session(blobs, parent, draft):
        imagery = imagery or parent.learned().imagery
        writer = str(blobs.writer)
        proposal = runner(
            Job(store=log.store.url, stream=log.stream, writer=writer, parent=parent, draft=draft, imagery=imagery)
        )
        if not force and (reason := rejection_reason(proposal, parent)):
            raise Held(reason, proposal.metrics)
        inexact = inexactness(blobs, parent, draft)
    return Committed(publish(log, blobs, proposal, head), inexact)


def _apply_retention(log: Log, commit: Commit) -> None:
    """The version is served by now, so a failure here must not pass for the change's. The next commit tries again."""
    if keep := commit.policy.keep_versions:
        try:
            prune(log, keep)
        except FscilError as error:
            logger.warning("Old versions were not pruned. %s", error)
