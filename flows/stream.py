"""The live stream: one task per batch."""

import os
import threading
import time
from contextlib import ExitStack

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run

from fscil.console import show_messages
from fscil.distributed.runner import RayRunner
from fscil.live.inbox import Arrival
from fscil.live.learning import Outcome, learn_batch, learn_pending
from fscil.store.log import DEFAULT_STREAM, Log
from fscil.store.objects import Store

from .artifacts import publish_metrics, publish_reason, show_failure

SERVICE_PID = "FSCIL_SERVICE_PID"


@flow(name="fscil-stream", persist_result=False, on_failure=[show_failure])
def stream_flow(store: str, stream: str = DEFAULT_STREAM, workers: int | None = None) -> list[Outcome]:
    """Learn every batch that is due in the stream's inbox."""
    show_messages()
    if service := os.environ.get(SERVICE_PID):
        threading.Thread(target=_end_with, args=[int(service)], daemon=True).start()
    log = Log(Store(store), stream)
    with ExitStack() as stack:
        runner = RayRunner(log.store, stack, workers, warm=deployment.id is not None)

        def learn(arrival: Arrival) -> Outcome | None:
            @task(name="session", task_run_name="{batch}", cache_policy=NO_CACHE, persist_result=False)
            def session(batch: str) -> Outcome | None:
                outcome = learn_batch(log, arrival, runner)
                if outcome and outcome.state in ("rejected", "held"):
                    publish_reason(stream, batch, outcome.reason)
                elif outcome and outcome.metrics:
                    publish_metrics(stream, [outcome.metrics])
                return outcome

            return session(arrival.name)

        # Scheduled runs would pile up behind a long base session, whose run takes what arrives meanwhile anyway.
        return learn_pending(log, learn, wait="auto-scheduled" not in flow_run.tags)


def _end_with(service: int) -> None:
    """Outliving a killed `fscil up`, this run would hold the learner's lock while it waits for a Ray that is gone."""
    while True:
        try:
            os.kill(service, 0)
        except ProcessLookupError:
            os._exit(1)
        time.sleep(1)
