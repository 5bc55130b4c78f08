"""A sweep: one task for each round of trials."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from fscil.cache import trim_cache
from fscil.config.sweep import Sweep, load_sweep
from fscil.distributed.runner import RayRunner
from fscil.distributed.search import samples_of
from fscil.experiments.planning import Planner
from fscil.experiments.sweep import SweepRun
from fscil.records import Plan
from fscil.store.blobs import writing
from fscil.store.objects import Store

from .artifacts import publish_table, show_failure


def run_rounds(store: Store, writer: str, sweep: Sweep, run: SweepRun, runner: RayRunner) -> dict[str, Any]:
    """Call inside a flow."""

    def execute(plans: Sequence[Plan]) -> list[str | None]:
        @task(name="trials", cache_policy=NO_CACHE, persist_result=False)
        def trials(count: int) -> list[str | None]:
            runner.connect()
            from fscil.distributed.tune import run_trials

            return run_trials(store, writer, sweep.file, plans)

        return trials(len(plans))

    result = run.finish(execute)
    publish_table(result["sweep"], "trials", result["trials"])
    return result


def run_sweep(store: Store, writer: str, sweep: Sweep, run: SweepRun, runner: RayRunner) -> dict[str, Any]:
    """The flow of `fscil sweep`, which has planned the trials already."""

    @flow(name="fscil-sweep-run", flow_run_name="{name}", persist_result=False)
    def rounds(name: str) -> dict[str, Any]:
        return run_rounds(store, writer, sweep, run, runner)

    return rounds(sweep.name)


@flow(name="fscil-sweep", persist_result=False, on_failure=[show_failure])
def sweep_flow(
    store: str,
    sweep: str = "dem-vit-components",
    data: str | None = None,
    config: str | None = None,
    overrides: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Run variants × seeds with Ray Tune."""
    loaded, opened = load_sweep(sweep, config, overrides), Store(store)
    opened.prepare()
    with writing(opened) as blobs, ExitStack() as stack:
        runner = RayRunner(opened, stack)
        runner.connect()
        run = SweepRun(opened, Planner(blobs, data, stack), loaded, samples_of(loaded))
        result = run_rounds(opened, str(blobs.writer), loaded, run, runner)
    trim_cache()
    SweepRun.require_success(result)
    return result
