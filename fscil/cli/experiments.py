"""demo, run, sweep and report."""

import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from fscil.cli import options as o
from fscil.cli.output import emit, run_text, table
from fscil.errors import FscilError


def demo(
    store: Annotated[str | None, typer.Option(help="Keep the result here. Default: a temporary folder.")] = None,
    local: o.Local = False,
    as_json: o.Json = False,
) -> None:
    """Run the whole stack on the handwritten digits that scikit-learn ships."""
    with tempfile.TemporaryDirectory(prefix="fscil-demo-") as scratch:
        run("demo", store=store or scratch, local=local, as_json=as_json)


def run(
    config: o.Config,
    data: o.Data = None,
    workers: o.Workers = None,
    overrides: o.Overrides = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: Annotated[str | None, typer.Option(help="By default named from the config and the data.")] = None,
    local: o.Local = False,
    as_json: o.Json = False,
) -> None:
    """Cut a data set into a base session and few-shot sessions, and learn and score each."""
    from fscil.cache import trim_cache
    from fscil.config.loading import load_experiment, parse_overrides
    from fscil.distributed.runner import RayRunner
    from fscil.experiments import benchmark
    from fscil.experiments.planning import Planner
    from fscil.flows.server import prefect_api
    from fscil.session.runner import run_here
    from fscil.store.blobs import writing
    from fscil.store.objects import Store

    o.require_one_worker(local, workers)
    experiment, opened = load_experiment(config, parse_overrides(overrides or ())), Store(store)
    opened.prepare()
    with writing(opened) as blobs, ExitStack() as stack, redirect_stdout(sys.stderr):
        prefect_ready = None if local else stack.enter_context(prefect_api())  # it starts while the data is read
        with ExitStack() as reading:
            plan = Planner(blobs, data, reading).plan(experiment, Path(config).stem, stream)
        sessions = benchmark.remaining(opened, plan)
        if prefect_ready and sessions:
            runner = RayRunner(opened, stack, workers)
            runner.connect()
            from fscil.flows.benchmark import run_plan

            prefect_ready()
            run_plan(opened, str(blobs.writer), plan, runner)
        else:
            for session in sessions:
                benchmark.advance(opened, str(blobs.writer), plan, session, run_here)
    trim_cache()
    result = benchmark.result(opened, plan.stream)
    emit(result, as_json, run_text(result))


def sweep(
    name: Annotated[str, typer.Argument(metavar="SWEEP", help="A bundled name or a YAML file.")],
    data: o.Data = None,
    config: Annotated[str | None, typer.Option(help="Use this config in place of the sweep's.")] = None,
    overrides: o.Overrides = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    local: o.Local = False,
    as_json: o.Json = False,
) -> None:
    """Run variants × seeds with Ray Tune, training each distinct base session once."""
    from fscil.cache import trim_cache
    from fscil.config.loading import parse_overrides
    from fscil.config.sweep import load_sweep
    from fscil.distributed.runner import RayRunner
    from fscil.distributed.search import samples_of
    from fscil.experiments.planning import Planner
    from fscil.experiments.sweep import SweepRun, run_trial
    from fscil.flows.server import prefect_api
    from fscil.store.blobs import writing
    from fscil.store.objects import Store

    loaded, opened = load_sweep(name, config, parse_overrides(overrides or ())), Store(store)
    opened.prepare()
    result: dict[str, Any]
    with writing(opened) as blobs, ExitStack() as stack, redirect_stdout(sys.stderr):
        prefect_ready = None if local else stack.enter_context(prefect_api())
        planned, writer = SweepRun(opened, Planner(blobs, data, stack), loaded, samples_of(loaded)), str(blobs.writer)
        if prefect_ready:
            from fscil.flows.sweep import run_sweep

            prefect_ready()
            result = run_sweep(opened, writer, loaded, planned, RayRunner(opened, stack))
        else:
            result = planned.finish(lambda plans: [run_trial(opened, writer, plan) for plan in plans])
    trim_cache()
    columns = {"variant": "variant", "seed": "seed", "scored_on": "images", "average_accuracy": "average"}
    text = table(result["trials"], {**columns, "performance_drop": "PD", "average_harmonic_mean": "aHM"})
    trained = f"Base sessions trained: {result['base_sessions_trained']}. Next: fscil report --sweep {result['sweep']}"
    emit(result, as_json, f"{text}\n\n{trained}")
    SweepRun.require_success(result)


def report(
    sweep: Annotated[str | None, typer.Option(help="Report on this sweep instead of a stream.")] = None,
    output: Annotated[Path, typer.Option("--output", "--out", "-o", help="The folder to write.")] = Path(
        "fscil-report"
    ),
    baseline: Annotated[str | None, typer.Option(help="The variant to take paired differences from.")] = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    as_json: o.Json = False,
) -> None:
    """Write an HTML page, the papers' table and figures for a run, a live stream or a sweep."""
    from fscil.report.study import read_study
    from fscil.store.objects import Store

    if sweep and stream:
        raise FscilError("Pass --sweep or --stream, not both.")
    study = read_study(Store(store), stream, sweep, baseline)
    from fscil.report.writing import write_report

    written = write_report(study, output)
    emit(
        written,
        as_json,
        f"{written['table']}\nWrote {written['page']} and {len(written['files']) - 1} files beside it.",
    )
