"""Register the deployments and run what is asked of them."""

import asyncio
import os
from collections.abc import Callable

from prefect.client.orchestration import get_client
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from fscil.errors import FscilError

from .benchmark import benchmark_flow
from .edit import edit_flow
from .stream import SERVICE_PID, stream_flow
from .sweep import sweep_flow

_POLL_SECONDS = 0.5
_CONCURRENT_RUNS = 8


def serve(
    store: str,
    stream: str,
    interval: float,
    cron: str | None,
    workers: int | None,
    catch_up: bool,
    ready: Callable[[], None],
) -> None:
    """Until interrupted. With `catch_up`, the stream runs at once.

    No deployment has a concurrency limit: after a kill, Prefect keeps the dead run's slot for minutes.
    """
    os.environ[SERVICE_PID] = str(os.getpid())
    runner = Runner(name="fscil", query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=_CONCURRENT_RUNS)
    # By module path: by default Prefect records a file path relative to the working directory.
    shared = {"name": "default", "entrypoint_type": EntrypointType.MODULE_PATH}
    schedule = {"cron": cron} if cron else {"interval": interval}
    try:
        parameters = {"store": store, "stream": stream, "workers": workers}
        live = runner.add_deployment(stream_flow.to_deployment(parameters=parameters, **schedule, **shared))  # type: ignore[arg-type]
    except ValueError as error:
        raise FscilError(f"The schedule {cron or interval!r} is not valid. --cron takes five fields.") from error
    for flow in (benchmark_flow, sweep_flow):
        runner.add_deployment(flow.to_deployment(parameters={"store": store}, **shared))  # type: ignore[arg-type]
    runner.add_deployment(edit_flow.to_deployment(parameters={"store": store, "stream": stream}, **shared))  # type: ignore[arg-type]
    if catch_up:
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(live)  # type: ignore[arg-type]
    ready()
    asyncio.run(runner.start())
