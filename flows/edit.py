"""An edit to a live stream, with its session on Ray."""

from contextlib import ExitStack

from prefect import flow
from prefect.runtime import deployment

from fscil.console import show_messages
from fscil.distributed.runner import RayRunner
from fscil.live.edits import Edit, Edited, apply_edit
from fscil.store.log import DEFAULT_STREAM, Log
from fscil.store.objects import Store

from .artifacts import publish_metrics, show_failure


@flow(name="fscil-edit", persist_result=False, on_failure=[show_failure])
def edit_flow(store: str, edit: Edit, stream: str = DEFAULT_STREAM, force: bool = False) -> Edited:
    """Rename, merge or remove a class, withdraw a batch, or change the policy. `force` overrules the gate."""
    show_messages()
    log = Log(Store(store), stream)
    with ExitStack() as stack:
        done = apply_edit(log, edit, RayRunner(log.store, stack, warm=deployment.id is not None), force)
    if done.metrics:
        publish_metrics(stream, [done.metrics])
    return done
