"""The base session on Ray Train, with DDP."""

import logging
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer

from fscil.console import log
from fscil.distributed.cluster import Capacity, run_storage
from fscil.distributed.remote import session_on_worker, watched
from fscil.distributed.rendezvous import torch_config
from fscil.distributed.runtime import keeping_signal_handlers
from fscil.errors import FscilError, Outage
from fscil.records import Commit, Job
from fscil.store.objects import Store

_ATTEMPTS = 4
_SCHEDULING_MINUTES = 10  # Ray counts each minute without enough free resources as one failure

logging.getLogger("ray.train").setLevel(logging.CRITICAL)


def train_base(job: Job, workers: int | None) -> Commit:
    """After a lost worker or node, start again on what the cluster still has; the session resumes from its checkpoint.

    The retries are made here because Ray's own would repeat a user's mistake too.
    """
    cause: BaseException | None = None
    for _ in range(_ATTEMPTS):
        try:
            return _fit(job, workers)
        except TrainingFailedError as error:
            failures = [
                getattr(failure, "_base_exc", failure) for failure in getattr(error, "worker_failures", {}).values()
            ]
            for failure in failures:
                if isinstance(failure, FscilError):
                    raise failure from None
            cause = failures[0] if failures else error
            log.warning("A training worker failed (%s).", _first_line(cause))
    raise Outage(f"The base session failed {_ATTEMPTS} times. The last cause: {cause}")


def _fit(job: Job, wanted: int | None) -> Commit:
    capacity = Capacity.now()
    workers = capacity.workers(wanted)
    scaling = ScalingConfig(
        num_workers=workers,
        use_gpu=capacity.gpus > 0,
        placement_strategy="PACK" if capacity.gpus else "SPREAD",
    )
    failures = FailureConfig(max_failures=0, controller_failure_limit=_SCHEDULING_MINUTES)
    with run_storage(Store(job.store)) as storage, watched() as updates, keeping_signal_handlers():
        trainer = TorchTrainer(
            _rank,
            train_loop_config={"job": job, "threads": capacity.threads(workers), "updates": updates},
            torch_config=torch_config("nccl" if capacity.gpus and capacity.has_cuda else "gloo"),
            scaling_config=scaling,
            run_config=RunConfig(**storage, failure_config=failures),
        )
        try:
            return trainer.fit().return_value
        except SystemExit:  # how Ray Train answers Ctrl-C, with status 0
            raise KeyboardInterrupt from None


def _rank(arguments: dict[str, Any]) -> Commit | None:
    return session_on_worker(**arguments)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
