"""What a report is about: variants, each with the sessions of one or more seeds."""

from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import yaml

from fscil.errors import FscilError
from fscil.experiments.sweep import read_manifest
from fscil.records import Commit, Metrics
from fscil.store.log import DEFAULT_STREAM, Log, choose_log
from fscil.store.objects import Store


@dataclass(frozen=True)
class Run:
    """`commits` has one commit for each session that the served model went through."""

    log: Log
    commits: list[Commit]

    @property
    def sessions(self) -> list[Metrics]:
        return [commit.metrics for commit in self.commits if commit.metrics]

    @property
    def last(self) -> Commit:
        return self.commits[-1]


@dataclass(frozen=True)
class Study:
    title: str
    variants: dict[str, dict[int, Run]]
    baseline: str | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def featured(self) -> tuple[str, Run]:
        """The run that is shown in detail: the baseline's first seed. No score chooses it."""
        name = self.baseline or next(iter(self.variants))
        return name, next(iter(self.variants[name].values()))

    def published(self) -> dict[str, Any]:
        """The papers' rows, if they used this data set and protocol."""
        run = self.featured[1]
        protocol, counts = run.last.config.protocol, [metrics.classes for metrics in run.sessions]
        table = yaml.safe_load(resources.files("fscil.report").joinpath("published.yaml").read_bytes()).get(
            protocol.dataset
        )
        if not table or not run.last.split or protocol.shots != 5 or protocol.validation:
            return {}
        sessions = len(next(iter(table["rows"].values()))["sessions"])
        if counts != [table["base_classes"] + table["ways"] * session for session in range(sessions)]:
            return {}
        return {f"{name} (published: {table['source']})": row for name, row in table["rows"].items()}


def read_study(store: Store, stream: str | None, sweep: str | None, baseline: str | None) -> Study:
    """With neither name: the default stream, or else the store's only sweep, or else its only stream."""
    sweeps = store.names("sweeps")
    if not (stream or sweep) and len(sweeps) == 1 and DEFAULT_STREAM not in store.names("streams"):
        sweep = sweeps[0]
    if not sweep:
        run = _read_run(choose_log(store, stream))
        config = run.last.config
        return Study(run.log.stream, {config.method.name: {config.seed: run}})
    manifest = read_manifest(store, sweep)
    searched = len({trial.scored_on for trial in manifest.trials}) > 1
    variants: dict[str, dict[int, Run]] = {}
    remarks = []
    for trial in manifest.trials:
        name = f"{trial.variant} [{trial.scored_on}]" if searched else trial.variant
        head = Log(store, trial.stream).find_head() if trial.stream else None
        if head and head.split and head.version >= head.split.sessions:
            variants.setdefault(name, {})[trial.seed] = _read_run(Log(store, str(trial.stream)))
        else:
            remarks.append(f"Left out: {name}, seed {trial.seed}. {trial.error or 'It has not finished.'}")
    if not variants:
        raise FscilError(f"No trial of the sweep {sweep!r} has finished. Run `fscil sweep` again.")
    if baseline not in (None, *variants):
        raise FscilError(f"--baseline {baseline!r} is none of the variants: {'; '.join(variants)}.")
    chosen = baseline or (manifest.baseline if manifest.baseline in variants else next(iter(variants)))
    return Study(sweep, variants, chosen, remarks)


def _read_run(log: Log) -> Run:
    """Walk back from the head. Where edits left several versions of one session, the newest stands for it."""
    commit = log.head()
    commits, session = [commit], commit.learned().session
    while commit.model:
        if commit.model.session < session:
            commits.insert(0, commit)
            session = commit.model.session
        commit = log.read(commit.version - 1 if commit.restores is None else commit.restores)
    return Run(log, commits)
