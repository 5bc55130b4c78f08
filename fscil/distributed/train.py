"""The base session on Ray Train, with DDP."""

import logging
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from fscil import switches
from fscil.console import log
from fscil.distributed.cluster import Capacity, run_storage
from fscil.distributed.remote import session_on_worker, watched
from fscil.distributed.rendezvous import torch_config
from fscil.distributed.runtime import keeping_signal_handlers
from fscil.errors import FscilError, Outage
from fscil.records import Commit, Job
from fscil.store.objects import Store

_ATTEMPTS = 4
_SCHEDULING_ROUND = 15  # seconds that one try waits for the cluster to have room
_SCHEDULING_SECONDS = 600  # the limit on all such waits together

logging.getLogger("ray.train").setLevel(logging.CRITICAL)


def train_base(job: Job, wanted: int | None) -> Commit:
    """Run the base session on `wanted` workers (by default one per GPU), and return its commit.

    If a worker or node is lost, training restarts from its checkpoint on what the cluster still has. The retries are
    made here because Ray's own would also repeat a user's mistake, and would keep asking for a dead node's GPUs.
    """
    failed = waited = 0
    most = Capacity.now().workers(wanted)
    while True:
        capacity = Capacity.now()
        workers = min(most, capacity.workers(wanted))
        try:
            return _fit(job, capacity, workers)
        except TrainingFailedError as error:
            causes = _causes(error)
        for cause in causes:
            if isinstance(cause, FscilError):
                raise cause
        if isinstance(causes[0], WorkerGroupStartupTimeoutError):
            waited += _SCHEDULING_ROUND
            log.warning("Waiting for the cluster to have room for %d workers.", workers)
        else:
            failed += 1
            log.warning("A training worker failed (%s).", _first_line(causes[0]))
        if failed == _ATTEMPTS or waited > _SCHEDULING_SECONDS:
            raise Outage(f"The base session could not finish. The last cause: {causes[0]}")


def _causes(error: TrainingFailedError) -> list[BaseException]:
    """The workers' exceptions, or else the controller's, without Ray's wrappers."""
    of_workers = list(getattr(error, "worker_failures", {}).values())
    wrapped = of_workers or [getattr(error, "controller_failure", error)]
    return [getattr(cause, "_base_exc", cause) for cause in wrapped]


def _fit(job: Job, capacity: Capacity, workers: int) -> Commit:
    scaling = ScalingConfig(
        num_workers=workers,
        use_gpu=capacity.gpus > 0,
        placement_strategy="PACK" if capacity.gpus else "SPREAD",
    )
    failures = FailureConfig(max_failures=0, controller_failure_limit=0)
    patience = switches.environment({"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(_SCHEDULING_ROUND)})
    with run_storage(Store(job.store)) as storage, watched() as updates, keeping_signal_handlers(), patience:
        trainer = TorchTrainer(
            _rank,
            train_loop_config={"job": job, "threads": capacity.threads(workers), "updates": updates},
            torch_config=torch_config("nccl" if capacity.gpus and capacity.has_cuda else "gloo"),
            scaling_config=scaling,
            run_config=RunConfig(**storage, failure_config=failures),
        )
        try:
            return trainer.fit().return_value
        except SystemExit:  # Ray Train turns Ctrl-C into an exit with status 0, which would look like success
            raise KeyboardInterrupt from None


def _rank(arguments: dict[str, Any]) -> Commit | None:
    return session_on_worker(**arguments)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
