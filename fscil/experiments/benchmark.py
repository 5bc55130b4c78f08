"""Feed a plan to its stream, one session at a time. The log alone says how far it got."""

from contextlib import suppress
from typing import Any

from fscil.config.loading import differences
from fscil.console import log as logger
from fscil.errors import Conflict, FscilError
from fscil.metrics import summary
from fscil.records import Commit, Job, Metrics, Plan, base_key
from fscil.session.runner import Runner, publish
from fscil.store.log import Log
from fscil.store.objects import Store


def remaining(store: Store, plan: Plan) -> range:
    """The sessions still to learn. Refuses a stream that was begun with another config or other images."""
    head = Log(store, plan.stream).find_head()
    if head and (head.split is None or head.split.id != plan.split.id):
        changed = differences(head.config, plan.config)
        cause = f"another config: {', '.join(changed)}" if changed else "different data"
        raise FscilError(f"The stream {plan.stream!r} was begun with {cause}. Choose another --stream, or name none.")
    return range(head.version if head else 0, len(plan.batches))


def advance(store: Store, writer: str, plan: Plan, session: int, runner: Runner) -> Metrics:
    """Make sure that `session` is committed, and return its metrics. Version n + 1 holds session n."""
    log = Log(store, plan.stream)
    if session in remaining(store, plan):
        parent = log.find_head() or Commit(config=plan.config, split=plan.split)
        if parent.version == session:
            job = Job(store=store.url, writer=writer, parent=parent, batch=plan.batches[session])
            _commit(log, job, (_fork(store, job) if job.is_base else None) or runner(job), plan)
    metrics = log.read(session + 1).metrics
    assert metrics
    logger.info("Session %d: %d classes, %.2f%% right.", session, metrics.classes, metrics.accuracy or 0)
    return metrics


def trained_base(store: Store, key: str) -> Commit | None:
    """The commit of any stream in this store that learned the base session `key`."""
    if (stream := store.read(f"bases/{key}")) is None:
        return None
    log = Log(store, stream.decode())
    commit = log.read(1) if log.has(1) else None
    return commit if commit and commit.batch and base_key(commit.config, commit.batch) == key else None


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


def _fork(store: Store, job: Job) -> Commit | None:
    base = trained_base(store, base_key(job.parent.config, job.batch))
    if base is None:
        return None
    logger.info("Reusing the base session that this store already holds.")
    return job.parent.child("base", job.batch, model=base.model, metrics=base.metrics)


def _commit(log: Log, job: Job, proposal: Commit, plan: Plan) -> None:
    """The stream comes into being with its base, so a run that fails before that leaves none."""
    parent = job.parent
    if job.is_base:
        with suppress(Conflict):
            log.append(parent)
        remaining(log.store, plan)
        parent = log.read(0)
        proposal = proposal.model_copy(update={"parent": parent.nonce})
        key = base_key(plan.config, job.batch)
        if trained_base(log.store, key) is None:
            log.store.write(f"bases/{key}", log.stream.encode())
    with suppress(Conflict):  # another run of the same plan was quicker
        publish(log, proposal, parent)
