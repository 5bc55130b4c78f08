"""The commands of a live stream."""

import sys
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from typing import Annotated

import typer

from fscil.cli import options as o
from fscil.cli.output import ACCURACIES, emit, status_text, table
from fscil.console import counted
from fscil.console import log as logger


def init(
    config: o.Config,
    overrides: o.Overrides = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: Annotated[str, typer.Option(help="The stream to create.")] = "default",
    as_json: o.Json = False,
) -> None:
    """Create a live stream. Its first batch becomes the base session."""
    from fscil.config.loading import load_experiment, parse_overrides
    from fscil.live import history
    from fscil.live.inbox import inbox_key

    log = o.open_log(store, stream)
    head = history.create(log, load_experiment(config, parse_overrides(overrides or ())))
    inbox = f"{log.store.url}/{inbox_key(log)}"
    text = f"The stream {stream} is at version {head.version}. Submit a batch, or drop one in {inbox}/BATCH/."
    emit({"stream": stream, "version": head.version, "inbox": inbox}, as_json, text)


def submit(
    source: Annotated[str, typer.Argument(help="A folder, archive, CSV or Parquet file, or its URL.")],
    name: Annotated[str | None, typer.Option(help="The batch's name. Default: the source's.")] = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    as_json: o.Json = False,
) -> None:
    """Check a batch and queue it. Known images under another label are corrections."""
    from fscil.live.submit import submit

    queued = submit(o.open_log(store, stream), source, name)
    corrections = f" and {counted(queued.corrections, 'correction')}" if queued.corrections else ""
    text = f"Queued {queued.batch}: {queued.images} new images{corrections} of {len(queued.classes)} classes."
    emit(queued.model_dump(), as_json, "\n".join([*queued.notices, text]))


def learn(
    workers: o.Workers = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    as_json: o.Json = False,
) -> None:
    """Learn every pending batch now. A batch that is set aside does not fail the command."""
    from fscil.flows.server import prefect_api
    from fscil.live.committing import live_head
    from fscil.live.inbox import survey
    from fscil.live.learning import learn_batch, learn_pending
    from fscil.live.status import status
    from fscil.session.runner import run_here

    o.require_one_worker(local, workers)
    log, outcomes = o.open_log(store, stream), []
    with redirect_stdout(sys.stderr):
        if local:
            outcomes = learn_pending(log, partial(learn_batch, log, runner=run_here))
        elif any(survey(log, live_head(log), thorough).ready for thorough in (False, True)):
            with prefect_api() as ready:
                from fscil.flows.stream import stream_flow

                ready()
                outcomes = stream_flow(log.store.url, log.stream, workers)
    now = status(log)
    rows = [outcome.model_dump() | (outcome.metrics.model_dump() if outcome.metrics else {}) for outcome in outcomes]
    text = table(rows, {"batch": "batch", "state": "state", "version": "version", "classes": "classes", **ACCURACIES})
    lines = [text if rows else "Nothing is due.", *(f"{entry.batch} {entry.reason}." for entry in now.waiting)]
    document = now.model_dump(mode="json") | {"outcomes": [outcome.model_dump(mode="json") for outcome in outcomes]}
    emit(document, as_json, "\n".join(lines))


def up(
    interval: Annotated[float, typer.Option(min=1, help="Seconds between looks at the inbox.")] = 60,
    cron: Annotated[str | None, typer.Option(help="A cron schedule (UTC) instead of the interval.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the Prefect server, if one is started.")] = 4200,
    workers: o.Workers = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
) -> None:
    """Start Prefect and Ray unless they are configured, register the deployments, and serve them."""
    from fscil.distributed.runtime import connected
    from fscil.flows.server import prefect_api
    from fscil.live.inbox import survey
    from fscil.switches import environment
    from fscil.urls import redact

    log = o.open_log(store, stream)
    log.store.prepare()
    head = log.find_head()
    if head is None:
        logger.warning("There is no stream %s yet, so its runs will fail until `fscil init` creates it.", log.stream)
    behind = bool(head and survey(log, head, thorough=False).ready)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        prefect_ready = stack.enter_context(prefect_api(port))
        stack.enter_context(environment(stack.enter_context(connected(log.store))))
        from fscil.distributed.tasks import release_warm_worker
        from fscil.flows.deployments import serve

        url = redact(prefect_ready())
        stack.callback(release_warm_worker)
        text = (
            f"Serving the stream {log.stream} of {log.store.url}. Stop with Ctrl-C. In another terminal:\n"
            f"  export PREFECT_API_URL={url}\n  prefect deployment run fscil-stream/default"
        )
        serve(log.store.url, log.stream, interval, cron, workers, behind, ready=partial(emit, None, False, text))


def status(
    thorough: Annotated[bool, typer.Option("--thorough", help="Look for late files in old batches too.")] = False,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    as_json: o.Json = False,
) -> None:
    """Show the served version, its classes and history, and what waits or was set aside."""
    from fscil.live.status import status

    document = status(o.open_log(store, stream), thorough).model_dump(mode="json")
    emit(document, as_json, status_text(document))


def rollback(
    version: Annotated[int, typer.Argument(min=0, help="The version to restore.")],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    as_json: o.Json = False,
) -> None:
    """Restore a version as the newest, undoing the edits and withdrawing the batches since."""
    from fscil.live import history

    log = o.open_log(store, stream)
    commit = history.rollback(log, version)
    withdrawn = history.withdrawn(log, commit)
    text = f"Version {commit.version} restores version {version}. Withdrawn: {', '.join(withdrawn) or 'nothing'}."
    emit({"version": commit.version, "restores": version, "withdrawn": withdrawn}, as_json, text)


def accept(
    batch: o.Batch, store: o.StoreUrl = o.DEFAULT_STORE, stream: o.StreamName = None, as_json: o.Json = False
) -> None:
    """Overrule the gate: the next run promotes this batch."""
    from fscil.live import history

    history.accept(o.open_log(store, stream), batch)
    emit({"accepted": batch}, as_json, f"The next run promotes {batch}.")


def requeue(
    batch: o.Batch, store: o.StoreUrl = o.DEFAULT_STORE, stream: o.StreamName = None, as_json: o.Json = False
) -> None:
    """Queue a withdrawn or set-aside batch again."""
    from fscil.live import history

    history.requeue(o.open_log(store, stream), batch)
    emit({"requeued": batch}, as_json, f"The next run takes {batch} again.")
