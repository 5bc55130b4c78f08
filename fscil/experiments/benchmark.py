"""Feed a plan to its stream, one session at a time. The log alone says how far it got."""

from contextlib import suppress
from typing import Any

from fscil.catalogue.classes import ClassTable
from fscil.catalogue.migration import upgraded
from fscil.catalogue.packs import entry_of_batch, read_labels
from fscil.config.loading import differences
from fscil.console import log as logger
from fscil.errors import Conflict, FscilError
from fscil.live.committing import publish
from fscil.metrics import summary
from fscil.records import ClassBatch, Commit, Job, Metrics, Plan, Settings
from fscil.session.runner import Runner
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.objects import Store
from fscil.store.tables import with_tables_stored


def remaining(store: Store, plan: Plan) -> range:
    """The sessions still to learn. Refuses a stream that was begun with another config or other images."""
    log = Log(store, plan.stream)
    head = log.find_head()
    if head and (cause := _difference(log, head, plan)):
        raise FscilError(f"The stream {plan.stream!r} was begun with {cause}. Choose another --stream, or name none.")
    return range(head.version if head else 0, len(plan.batches))


def advance(store: Store, writer: str, plan: Plan, session: int, runner: Runner) -> Metrics:
    """Make sure that `session` is committed, and return its metrics. Version n + 1 holds session n."""
    log, blobs = Log(store, plan.stream), Blobs(store, writer)
    if session in remaining(store, plan):
        head = log.find_head() or Commit(settings=Settings.of(plan.config), split=plan.split)
        if head.version == session:
            parent, batch = with_tables_stored(blobs, upgraded(log, head)), plan.batches[session]
            draft = with_tables_stored(blobs, draft_of(blobs, parent, batch))
            job = Job(
                store=store.url, stream=log.stream, writer=writer, parent=parent, draft=draft, imagery=batch.imagery
            )
            reused = _reuse_base(blobs, draft, plan.base_key) if job.is_base else None
            _commit(log, blobs, parent, reused or runner(job), plan)
    metrics = log.read(session + 1).metrics
    assert metrics
    logger.info("Session %d: %d classes, %.2f%% right.", session, metrics.classes, metrics.accuracy or 0)
    return metrics


def draft_of(blobs: Blobs, parent: Commit, batch: ClassBatch) -> Commit:
    """The next version, with the batch in its catalogue."""
    classes = ClassTable(parent.classes).with_names(batch.classes)
    return parent.child(
        "incremental" if parent.model else "base",
        batch=batch.name,
        classes=classes.records,
        catalogue=parent.catalogue.extended(entry_of_batch(blobs, batch, classes, parent.version + 1)),
        packs=batch.blobs(),
        ledger=parent.ledger.extended((batch.name, "", None)),
    )


def trained_base(store: Store, key: str) -> Commit | None:
    """The commit of any stream in this store that learned the base session `key`, and still has its model."""
    if (stream := store.read(f"bases/{key}")) is None:
        return None
    log = Log(store, stream.decode())
    commit = log.read(1) if log.has(1) and 1 not in log.pruned() else None
    return commit if commit and commit.model and commit.model.base.key == key else None


def result(store: Store, stream: str) -> dict[str, Any]:
    """What `fscil run --json` prints."""
    log = Log(store, stream)
    split = log.read(0).split
    assert split
    sessions = [metrics for version in range(split.sessions) if (metrics := log.read(version + 1).metrics)]
    return {
        "stream": stream,
        **summary(sessions),
        "split": split.model_dump(),
        "sessions": [metrics.model_dump() for metrics in sessions],
    }


def _difference(log: Log, head: Commit, plan: Plan) -> str | None:
    """What sets the stream apart from the plan, if anything does."""
    split = head.split
    if split and split.id == plan.split.id:
        return None if split.weights in (None, plan.split.weights) else "other pretrained weights"
    if changed := differences(log.read(0).config, plan.config):
        return f"another config: {', '.join(changed)}"
    # The id of format 1 is the hash of other fields, so only the sessions that it has learned can be compared.
    if split and split.weights is None and split.sessions == len(plan.batches):
        learned = [pack for version in range(min(head.version, split.sessions)) for pack in log.read(version + 1).packs]
        planned = [pack for batch in plan.batches for pack in batch.blobs()]
        blobs = Blobs(log.store)
        pairs = zip(learned, planned, strict=False)
        if all(one == other or read_labels(blobs, one) == read_labels(blobs, other) for one, other in pairs):
            return None
    return "different data"


def _reuse_base(blobs: Blobs, draft: Commit, key: str) -> Commit | None:
    base = trained_base(blobs.store, key)
    if base is None:
        return None
    blobs.pin(base.learned().blobs())
    logger.info("Reusing the base session that this store already holds.")
    return draft.replace(model=base.model, metrics=base.metrics)


def _commit(log: Log, blobs: Blobs, parent: Commit, proposal: Commit, plan: Plan) -> None:
    """The stream comes into being with its base, so a run that fails before that leaves none."""
    if parent.model is None:
        with suppress(Conflict):
            log.append(parent)
        remaining(log.store, plan)
        proposal = proposal.replace(parent=log.read(0).nonce)
        if trained_base(log.store, plan.base_key) is None:
            log.store.write(f"bases/{plan.base_key}", log.stream.encode())
    with suppress(Conflict):  # another run of the same plan was quicker
        publish(log, blobs, proposal, parent)
