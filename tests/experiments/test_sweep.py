import json

import pytest
import yaml

from fscil.experiments import sweep as sweep_module
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import TINY
from tests.support.streams import log_of


@pytest.fixture
def sweep(store, colours, tmp_path):
    def command(**fields):
        document = {"config": TINY, "set": {"protocol.ways": 4}, **fields}
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        return "sweep", tmp_path / "mine.yaml", "--data", colours, "--local"

    return command


def test_trials_fork_one_base_and_equal_the_same_run_alone(sweep, store, colours, tmp_path):
    result = fscil(*sweep(grid={"method.incremental.alpha": [0.1, 0.9], "protocol": {"shots": [1, 2]}}))
    assert (len(result["trials"]), result["base_sessions_trained"]) == (4, 1)
    changes = ("--set=method.incremental.alpha=0.9", "--set=protocol.shots=2", "--set=protocol.ways=4")
    alone = fscil("run", TINY, "--data", colours, "--local", *changes, "--store", tmp_path / "alone")
    assert (
        log_of(store, result["trials"][-1]["stream"]).head().model
        == log_of(tmp_path / "alone", alone["stream"]).head().model
    )


def test_adding_a_seed_runs_only_its_trials(sweep, monkeypatch):
    grid = {"method.experts.count": [1, 2]}
    assert fscil(*sweep(grid=grid))["base_sessions_trained"] == 2
    seeds, real = [], sweep_module.run_here
    monkeypatch.setattr(sweep_module, "run_here", lambda job: seeds.append(job.parent.config.seed) or real(job))
    assert fscil(*sweep(grid=grid, seeds=[0, 1]))["base_sessions_trained"] == 2
    assert seeds == [1] * 4


def test_a_failed_trial_spares_the_others(sweep):
    variants = {"fine": None, "diverges": {"method.schedule.lr": 1e30}, "greedy": {"protocol.shots": 99}}
    message, output = invoke(*sweep(variants=variants), "--json")
    assert "diverges, seed 0: The loss is not finite" in message and "Too few shots" in message
    assert [trial["average_accuracy"] is None for trial in json.loads(output)["trials"]] == [False, True, True]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": {"method.alpha": [1]}}, "method.alpha: no such setting"),
        ({"seed": [1]}, "did you mean seeds"),
        ({"search": {"space": {"method.alpha": {"uniform": [0, 1]}}}}, "method.alpha: no such setting"),
        ({"search": {"space": {"method.schedule.lr": {"loguniform": [0, 1]}}}}, "cannot be drawn"),
        ({"seeds": list(range(2001))}, "limit is 2,000"),
    ],
)
def test_a_wrong_key_is_refused_before_anything_starts(sweep, store, fields, message):
    assert message in refusal(*sweep(**fields))
    assert not (store / "blobs").exists()


def test_a_search_sees_the_test_set_only_with_its_winner(sweep):
    command = sweep(search={"samples": 3, "space": {"method.incremental.schedule.lr": {"loguniform": ["1e-4", 0.1]}}})
    result = fscil(*command)
    assert [trial["scored_on"] for trial in result["trials"]] == ["validation"] * 3 + ["test"]
    best = max(result["trials"][:3], key=lambda trial: trial["average_accuracy"])
    assert result["trials"][3]["variant"] == result["best"] == best["variant"]
    assert fscil(*command) == result | {"base_sessions_trained": 0}


def test_a_variant_that_cannot_read_the_images_fails_alone(sweep):
    variants = {"wrong": {"imagery.bands": [7]}, "fine": None, "wrong again": {"imagery.bands": [7], "seed": 0}}
    _, output = invoke(*sweep(variants=variants), "--json")
    assert [trial["error"] is None for trial in json.loads(output)["trials"]] == [False, True, False]


def test_the_next_trial_trains_a_base_whose_worker_was_lost(sweep, monkeypatch):
    real, losses = sweep_module.run_trial, ["Its worker was lost."]
    monkeypatch.setattr(sweep_module, "run_trial", lambda *trial: losses.pop() if losses else real(*trial))
    result = json.loads(invoke(*sweep(grid={"method.incremental.alpha": [0.1, 0.5, 0.9]}), "--json")[1])
    assert [trial["error"] for trial in result["trials"]] == ["Its worker was lost.", None, None]
    assert result["base_sessions_trained"] == 1
