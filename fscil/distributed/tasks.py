"""Incremental sessions, each on exactly one GPU (a CPU where the cluster has none)."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from fscil.cache import trim_cache
from fscil.distributed.cluster import Capacity
from fscil.distributed.remote import session_on_worker, watched
from fscil.errors import FscilError, Outage
from fscil.records import Commit, Job

_WARM_WORKER = "fscil-warm-worker"
_ATTEMPTS = 4

# Without max_calls=0, Ray ends the process after each GPU task, and the next imports torch again.
_session_task = ray.remote(max_calls=0, max_retries=_ATTEMPTS - 1)(session_on_worker)


@ray.remote
class WarmWorker:
    """Outlives flow runs, so that a session finds torch and the backbone loaded. It ends when idle, GPU and all."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._timer = self._countdown()

    def session(self, job: Job, threads: int) -> Commit | None:
        self._timer.cancel()
        try:
            return session_on_worker(job, threads)
        finally:
            with suppress(OSError):
                trim_cache()  # this node's, which the flow cannot reach
            self._timer = self._countdown()

    def retire(self) -> None:
        """Calls run in order, so this never cuts a session short. A caller whose session is dropped asks again."""
        os._exit(0)  # Ray's graceful exit can leave the process, and so the GPU's memory, behind

    def _countdown(self) -> threading.Timer:
        timer = threading.Timer(self._idle_seconds, os._exit, [0])
        timer.start()
        return timer


def run_task(job: Job) -> Commit:
    capacity = Capacity.now()
    with watched() as updates:
        task = _session_task.options(num_gpus=min(1, capacity.gpus), num_cpus=1)
        return _await(task.remote(job, capacity.threads(1), updates), capacity)


def run_warm(job: Job) -> Commit:
    for attempts_left in reversed(range(_ATTEMPTS)):
        capacity = Capacity.now()
        options = {"name": _WARM_WORKER, "lifetime": "detached", "get_if_exists": True, "num_cpus": 0}
        idle = float(os.environ.get("FSCIL_IDLE_SECONDS", 600))
        worker = WarmWorker.options(**options, num_gpus=min(1, capacity.gpus)).remote(idle)  # type: ignore[attr-defined]
        try:
            return _await(worker.session.remote(job, capacity.threads(1)), capacity)
        except Outage as error:
            if not (attempts_left and isinstance(error.__cause__, RayActorError)):
                raise
            time.sleep(0.5)  # until the cluster frees the dead worker's name
    raise AssertionError


def release_warm_worker() -> None:
    with suppress(ValueError, RayActorError):  # there is none; it has exited as told
        ray.get(ray.get_actor(_WARM_WORKER).retire.remote())


def _await(reference: Any, capacity: Capacity) -> Commit:
    try:
        while not ray.wait([reference], timeout=5)[0]:
            if capacity.gpus and not Capacity.now().gpus:
                ray.cancel(reference)
                raise Outage("The cluster lost its last GPU. Run the command again when it is back.")
        return ray.get(reference)
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, FscilError) else error from None
    except RayError as error:
        raise Outage(f"The session's worker was lost: {error} Run the command again.") from error
