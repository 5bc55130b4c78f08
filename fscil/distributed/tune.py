"""Run a sweep's trials on Ray Tune.

Each trial runs its sessions in its own process, because Ray Train nested inside Tune can deadlock.
"""

import logging
from collections.abc import Sequence
from typing import Any

from ray import tune

from fscil import switches
from fscil.config.sweep import SweepFile
from fscil.distributed.cluster import Capacity, run_storage
from fscil.distributed.runtime import keeping_signal_handlers
from fscil.distributed.tasks import release_warm_worker
from fscil.experiments.sweep import run_trial
from fscil.records import Plan
from fscil.store.objects import Store

# Tune's Ctrl-C handler saves a state that fscil never restores, and its loggers write what the store already has.
_PLAIN = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}

logging.getLogger("ray.tune").setLevel(logging.CRITICAL)


def run_trials(store: Store, writer: str, file: SweepFile, plans: Sequence[Plan]) -> list[str | None]:
    """Run the plans in parallel. Return, in their order, the cause of each one's failure, or None if it finished."""
    release_warm_worker()
    capacity = Capacity.now()
    slots = capacity.gpus * int(1 / file.gpus_per_trial) if capacity.gpus else sum(capacity.cpus)
    concurrent = min(len(plans), slots, file.max_concurrent or slots)
    resources = {"cpu": 0, "gpu": file.gpus_per_trial} if capacity.gpus else {"cpu": 1}
    trial = tune.with_parameters(
        _trial, url=store.url, writer=writer, plans=plans, threads=capacity.threads(concurrent)
    )
    with run_storage(store) as storage, switches.environment(_PLAIN), keeping_signal_handlers():
        results = tune.Tuner(
            tune.with_resources(trial, resources),
            param_space={"plan": tune.grid_search(list(range(len(plans))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=concurrent, reuse_actors=True),
            # A trial catches its own errors, so these retries are for lost workers; it resumes from its last commit.
            run_config=tune.RunConfig(**storage, verbose=0, failure_config=tune.FailureConfig(max_failures=2)),
        ).fit()
    # A trial that reported no result used up its retries.
    errors: list[str | None] = ["Its worker was lost three times. It may have run out of memory."] * len(plans)
    for result in results:
        if result.metrics and "plan" in result.metrics:
            errors[result.metrics["plan"]] = result.metrics["failure"] or None
    return errors


def _trial(point: dict[str, int], url: str, writer: str, plans: Sequence[Plan], threads: int) -> dict[str, Any]:
    import torch

    torch.set_num_threads(threads)
    return {"plan": point["plan"], "failure": run_trial(Store(url), writer, plans[point["plan"]]) or ""}
