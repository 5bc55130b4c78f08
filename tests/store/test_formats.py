"""`fixtures/format-1` was written by the first release. Every later one must open it as it is: never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import fscil
from tests.support.images import files, write

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
ANSWERS = json.loads((FIXTURE / "answers.json").read_text())


@pytest.mark.parametrize("stream", ANSWERS)
def test_a_store_of_format_1_opens_answers_as_it_did_and_learns_on(store, tmp_path, stream):
    shutil.copytree(FIXTURE / "store", store)
    assert fscil("verify")["ok"]
    found = fscil("predict", FIXTURE / "probes", "--stream", stream)
    assert [row["label"] for row in found] == [label for label, _ in ANSWERS[stream]]
    assert [row["confidence"] for row in found] == pytest.approx([value for _, value in ANSWERS[stream]], abs=1e-3)
    fscil("submit", write(tmp_path / "more", files(["cyan"])), "--stream", stream)
    assert fscil("learn", "--local", "--stream", stream)["outcomes"][-1]["metrics"]["classes"] == 5


def test_its_decisions_hold(store):
    shutil.copytree(FIXTURE / "store", store)
    status = fscil("learn", "--local")  # copying changed the inbox's file times, and no image
    assert (status["version"], status["withdrawn"], status["pending"]) == (4, ["undone"], [])
