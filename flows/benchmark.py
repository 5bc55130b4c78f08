"""A benchmark: one task per session."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from fscil.cache import trim_cache
from fscil.config import load_experiment
from fscil.distributed.runner import RayRunner
from fscil.experiments import benchmark
from fscil.records import Metrics, Plan
from fscil.session.runner import Runner
from fscil.store.blobs import writing
from fscil.store.objects import Store

from .artifacts import publish_metrics, show_failure


def run_sessions(store: Store, writer: str, plan: Plan, runner: Runner) -> dict[str, Any]:
    """Call inside a flow."""

    @task(name="session", task_run_name="session-{number}", cache_policy=NO_CACHE, persist_result=False)
    def session(number: int) -> Metrics:
        metrics = benchmark.advance(store, writer, plan, number, runner)
        publish_metrics(plan.stream, [metrics])
        return metrics

    publish_metrics(plan.stream, [session(number) for number in range(len(plan.batches))], "table")
    return benchmark.result(store, plan.stream)


def run_plan(store: Store, writer: str, plan: Plan, runner: Runner) -> dict[str, Any]:
    """The flow of `fscil run`, which has read the data already. Its URL, which may be signed, is no parameter."""

    @flow(name="fscil-run", flow_run_name="{stream}", persist_result=False)
    def sessions(stream: str) -> dict[str, Any]:
        return run_sessions(store, writer, plan, runner)

    return sessions(plan.stream)


@flow(name="fscil-benchmark", persist_result=False, on_failure=[show_failure])
def benchmark_flow(
    store: str,
    config: str = "quick",
    data: str | None = None,
    overrides: dict[str, Any] | None = None,
    stream: str | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Cut a data set into sessions, and learn and score each."""
    from fscil.experiments.planning import Planner

    experiment, opened = load_experiment(config, overrides), Store(store)
    opened.prepare()
    with writing(opened) as blobs, ExitStack() as stack:
        with ExitStack() as reading:
            plan = Planner(blobs, data, reading).plan(experiment, Path(config).stem, stream)
        result = run_sessions(opened, str(blobs.writer), plan, RayRunner(opened, stack, workers))
    trim_cache()
    return result
