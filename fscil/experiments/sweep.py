"""Variants × seeds as benchmark streams. A trial is finished when its log is, so none is ever trained twice."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from fscil.config.sweep import Changes, Sweep
from fscil.console import log as logger
from fscil.errors import FscilError
from fscil.experiments import benchmark
from fscil.experiments.planning import Planner
from fscil.records import Plan, Record
from fscil.session.runner import run_here
from fscil.store.log import check_name
from fscil.store.objects import Store

# Runs each plan to its end, and returns the cause of each one's failure, or None.
Executor = Callable[[Sequence[Plan]], list[str | None]]


class Trial(Record):
    variant: str
    seed: int
    scored_on: str
    stream: str | None = None
    error: str | None = None


class Manifest(Record):
    """`sweeps/<name>/manifest.json`: the trials of the sweep's last invocation."""

    name: str
    baseline: str | None
    trials: list[Trial]
    best: str | None = None


def read_manifest(store: Store, name: str) -> Manifest:
    data = store.read(f"sweeps/{check_name(name, 'sweep')}/manifest.json")
    if data is None:
        raise FscilError(f"There is no sweep {name!r} in {store.url}. It has: {', '.join(store.names('sweeps'))}.")
    return Manifest.model_validate_json(data)


def run_trial(store: Store, writer: str, plan: Plan) -> str | None:
    try:
        for session in benchmark.remaining(store, plan):
            benchmark.advance(store, writer, plan, session, run_here)
    except Exception as error:  # whatever one trial does, the others go on
        return str(error) if isinstance(error, FscilError) else f"{type(error).__name__}: {error}"
    return None


class SweepRun:
    """`samples` are the points of a search. They are scored on validation images, and only the best on the test set."""

    def __init__(self, store: Store, planner: Planner, sweep: Sweep, samples: tuple[Changes, ...] = ({},)) -> None:
        self._store, self._planner, self._sweep = store, planner, sweep
        self._name = re.sub(r"[^\w.-]+", "-", sweep.name).strip(".-")[:60] or "sweep"
        self._variants = sweep.variants(samples)
        self._plans: dict[str, Plan] = {}
        self._trained = 0
        held_out = {"protocol.validation": True} if sweep.file.search else {}
        self._trials = self._plan({name: changes | held_out for name, changes in self._variants.items()})
        if not self._plans:
            raise FscilError(str(self._trials[0].error))

    def finish(self, execute: Executor) -> dict[str, Any]:
        """What `fscil sweep --json` prints."""
        self._execute(execute, None)
        best = self._best() if self._sweep.file.search else None
        if best:
            self._trials += self._plan({best: self._variants[best] | {"protocol.validation": False}})
            self._execute(execute, best)
        trials = [self._described(trial) for trial in self._trials]
        return {"sweep": self._name, "trials": trials, "best": best, "base_sessions_trained": self._trained}

    @staticmethod
    def require_success(result: dict[str, Any]) -> None:
        trials = result["trials"]
        if failed := [
            f"{trial['variant']}, seed {trial['seed']}: {trial['error']}" for trial in trials if trial["error"]
        ]:
            raise FscilError("\n  ".join([f"{len(failed)} of {len(trials)} trials failed:", *failed]))

    def _plan(self, variants: dict[str, Changes]) -> list[Trial]:
        trials = []
        for variant, changes in variants.items():
            for seed in dict.fromkeys(self._sweep.file.seeds):
                config = self._sweep.experiment(variant, changes, seed)
                trial = Trial(
                    variant=variant, seed=seed, scored_on="validation" if config.protocol.validation else "test"
                )
                try:
                    plan = self._planner.plan(config, self._name)
                except FscilError as error:
                    trials.append(trial.replace(error=str(error)))
                    continue
                self._plans[plan.stream] = plan
                trials.append(trial.replace(stream=plan.stream))
        return trials

    def _execute(self, execute: Executor, best: str | None) -> None:
        """First one trial for each base that the store lacks; then the rest, which reuse those."""
        self._write_manifest(best)
        store = self._store
        failed = {trial.stream for trial in self._trials if trial.error}
        plans = [
            plan for plan in self._plans.values() if plan.stream not in failed and benchmark.remaining(store, plan)
        ]
        untrained = {plan.base_key for plan in plans if not benchmark.trained_base(store, plan.base_key)}
        logger.info("%d trials to run, on %d new base sessions.", len(plans), len(untrained))
        errors: dict[str, str | None] = {}

        def run(group: list[Plan]) -> None:
            errors.update(zip((plan.stream for plan in group), execute(group) if group else [], strict=True))

        def untried() -> list[Plan]:
            return [plan for plan in plans if plan.stream not in errors]

        # If a trial fails to train its base, perhaps only because its worker was lost, the next with that base tries.
        while trainers := {plan.base_key: plan for plan in reversed(untried()) if plan.base_key in untrained}:
            run(list(trainers.values()))
            trained = {key for key in trainers if benchmark.trained_base(store, key)}
            self._trained += len(trained)
            untrained -= trained
        run(untried())
        self._trials = [t.replace(error=errors.get(t.stream or "", t.error)) for t in self._trials]
        self._write_manifest(best)

    def _best(self) -> str | None:
        scores: dict[str, list[float]] = {}
        for trial in map(self._described, self._trials):
            scores.setdefault(trial["variant"], []).append(trial["average_accuracy"])
        whole = {variant: fmean(values) for variant, values in scores.items() if None not in values}
        return max(whole, key=whole.__getitem__, default=None)

    def _described(self, trial: Trial) -> dict[str, Any]:
        if trial.error or not trial.stream:
            return {**trial.model_dump(), "average_accuracy": None}
        result = benchmark.result(self._store, trial.stream)
        return trial.model_dump() | {key: value for key, value in result.items() if key not in ("sessions", "split")}

    def _write_manifest(self, best: str | None) -> None:
        manifest = Manifest(name=self._name, baseline=self._sweep.file.baseline, trials=self._trials, best=best)
        self._store.write(f"sweeps/{self._name}/manifest.json", manifest.model_dump_json().encode())
