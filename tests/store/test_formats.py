"""The stores in `fixtures/` were written by earlier code. Every later release must open them as they are.

Never regenerate the fixture of a released format. `python -m tests.support.fixture` wrote that of format 2.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import fscil as api
from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.migration import upgraded
from fscil.catalogue.packs import read_labels
from fscil.store.blobs import Blobs
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import files, write
from tests.support.streams import answers, dying_at, every_file, log_of

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
ANSWERS = json.loads((FIXTURE / "answers.json").read_text())


FIXTURE_2 = FIXTURE.with_name("format-2")
STREAMS = [
    pytest.param(fixture, stream, expected, id=f"{fixture.name} {stream}")
    for fixture in (FIXTURE, FIXTURE_2)
    for stream, expected in json.loads((fixture / "answers.json").read_text()).items()
]


@pytest.mark.parametrize(("fixture", "stream", "expected"), STREAMS)
def test_a_stored_stream_opens_answers_as_it_did_and_learns_on(store, tmp_path, fixture, stream, expected):
    shutil.copytree(fixture / "store", store)
    assert fscil("verify")["ok"]
    found = fscil("predict", fixture / "probes", "--stream", stream)
    assert [row["label"] for row in found] == [label for label, _ in expected]
    assert [row["confidence"] for row in found] == pytest.approx([value for _, value in expected], abs=1e-3)
    fscil("submit", write(tmp_path / "more", files(["cyan"])), "--stream", stream)
    assert fscil("learn", "--local", "--stream", stream)["outcomes"][-1]["metrics"]["classes"] == 5


def test_its_decisions_hold(store):
    shutil.copytree(FIXTURE / "store", store)
    status = fscil("learn", "--local")  # copying changed the inbox's file times, and no image
    assert (status["version"], status["withdrawn"], status["pending"]) == (4, ["undone"], [])


def edit(*arguments):
    return fscil(*arguments, "--local")


def numbers(*arguments):
    return {row["name"]: row["number"] for row in fscil("class", "list", *arguments)}


def test_the_edits_of_format_2_hold(store):
    shutil.copytree(FIXTURE_2 / "store", store)
    status = edit("learn")
    assert (status["version"], status["withdrawn"], status["pending"]) == (11, ["undone"], [])
    assert [entry["version"] for entry in status["history"] if entry["pruned"]] == [2]
    yellow = fscil("class", "list")[-1]
    assert (yellow["number"], yellow["images"], yellow["former_names"]) == (4, 7, ["yelow", "gold"])
    fscil("rollback", 5)
    assert numbers() == {"blue": 1, "green": 2, "red": 3, "yellow": 4, "cyan": 5, "gold": 6}


def test_reading_a_store_of_format_1_writes_nothing(store, tmp_path):
    shutil.copytree(FIXTURE / "store", store)
    assert numbers() == {"blue": 1, "green": 2, "red": 3, "yellow": 4}
    assert fscil("report", "-o", tmp_path / "report")["calibration_error"] and fscil("gc")["removed"] == 0
    assert every_file(store) == every_file(FIXTURE / "store")


@pytest.mark.parametrize("stream", ANSWERS)
def test_after_migrating_it_takes_edits_and_restores_its_old_versions(store, stream):
    shutil.copytree(FIXTURE / "store", store)
    own, last = ("--stream", stream), log_of(store, stream).head().version
    before = [answers(api.open_stream(store, stream), FIXTURE / "probes", version=v) for v in range(1, last + 1)]
    assert edit("class", "merge", "yellow", "red", *own)["version"] == last + 1
    assert log_of(store, stream).head().format == 2 and numbers(*own) == {"blue": 1, "green": 2, "red": 3}
    edit("withdraw", "more", *own)
    fscil("gc")
    for version, expected in enumerate(before, 1):
        assert answers(api.open_stream(store, stream), FIXTURE / "probes", version=version) == expected
        fscil("rollback", version, *own)
        assert answers(api.open_stream(store, stream), FIXTURE / "probes") == expected
    assert fscil("verify")["ok"]


def test_a_class_that_format_1_rolled_back_keeps_a_number_of_its_own(store, tmp_path):
    shutil.copytree(FIXTURE / "store", store)
    (undone,) = set(log_of(store).read(3).model.classes) - set(log_of(store).head().model.classes)
    fscil("submit", write(tmp_path / "new", files(["black"])))
    edit("learn")
    assert numbers()["black"] == 6
    fscil("rollback", 3)
    assert numbers()[undone] == 5 and fscil("status")["withdrawn"] == ["new"]


@pytest.mark.parametrize("stream", ANSWERS)
def test_pruning_before_the_migration_keeps_what_it_needs(store, stream):
    shutil.copytree(FIXTURE / "store", store)
    assert fscil("prune", "--keep", 1, "--yes", "--stream", stream)["freed_bytes"] > 0
    held_out = [row["held_out"] for row in fscil("class", "list", "--stream", stream)]
    done = edit("withdraw", "more", "--stream", stream)
    assert held_out == [2, 2, 2, 0] and done["metrics"]["forgetting"]["images"] == 6 and fscil("verify")["ok"]


def test_a_migrated_stream_holds_out_as_a_new_one_does(store):
    shutil.copytree(FIXTURE / "store", store)
    log, blobs = log_of(store, "ridge"), Blobs(log_of(store).store)
    held_out = {id_ for pack in log.head().format1.tests for id_, _ in read_labels(blobs, pack)}
    assert {image.id for image in read_catalogue(blobs, upgraded(log, log.head())).held_out} == held_out
    edit("set", "live.max_holdout_images=1", "--stream", "ridge")
    assert [row["held_out"] for row in fscil("class", "list", "--stream", "ridge")] == [1, 1, 1, 0]


def test_a_kill_at_any_step_of_the_migration_loses_nothing(tmp_path, monkeypatch):
    for step in itertools.count():
        store = shutil.copytree(FIXTURE / "store", tmp_path / str(step))
        with dying_at(step, monkeypatch):
            status, _ = invoke("class", "rename", "yellow", "gold", "--local", "--store", store)
        assert fscil("verify", "--store", store)["ok"] and fscil("gc", "--abandoned-after", 0, "--store", store)
        if "gold" not in numbers("--store", store):
            edit("class", "rename", "yellow", "gold", "--store", store)
        assert log_of(store).head().version == 5 and numbers("--store", store)["gold"] == 4
        assert len(fscil("predict", FIXTURE / "probes", "--store", store)) == 3
        if not status:
            break
    assert step > 5


def test_an_interrupted_benchmark_of_format_1_is_finished_and_then_takes_edits(tmp_path, monkeypatch):
    """fscil 0.2.0 learned the first two of its three sessions."""
    monkeypatch.chdir(shutil.copytree(FIXTURE.with_name("format-1-benchmark"), tmp_path / "copy"))
    monkeypatch.setenv("FSCIL_STORE", "store")
    command = ("run", "config.yaml", "--data", "data", "--stream", "unfinished", "--local")
    assert "--stream unfinished" in refusal("class", "remove", "red")
    assert "another config" in refusal(*command, "--set", "protocol.shots=1")
    sessions = fscil(*command)["sessions"]
    assert [session["classes"] for session in sessions] == [3, 4, 5] and sessions[2]["forgetting"]["images"] == 4
    assert [log_of("store", "unfinished").read(version).format for version in range(4)] == [1, 1, 1, 2]
    assert edit("withdraw", "session-1")["metrics"]["classes"] == 4 and "red" not in numbers()
    assert fscil(*command)["sessions"] == sessions and fscil("verify")["ok"]
    next(Path("data/blue").iterdir()).unlink()
    assert "different data" in refusal(*command)


def test_a_migration_names_a_missing_commit(store):
    shutil.copytree(FIXTURE / "store", store)
    (store / "streams/default/log/00000002.json").unlink()
    assert "00000002.json is missing" in refusal("class", "remove", "red", "--local")
