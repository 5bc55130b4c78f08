"""With nothing configured."""

import re
import shutil

import pytest

from fscil.backbones import hub
from tests.support.commands import Program, fscil, wait_for
from tests.support.images import TINY, files, unavailable, write

pytestmark = pytest.mark.stack


def test_a_run_on_real_models_talks_only_to_loopback_and_leaves_no_process(store, tmp_path):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    for model in ("timm/vit_small_patch14_dinov2.lvd142m", "sentence-transformers/all-MiniLM-L6-v2"):
        hub.snapshot(model)
    trace = ("strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", tmp_path / "trace")
    short = ("--set=protocol.max_train_images=20", "--set=protocol.max_test_images=10")
    with Program("fscil", "run", "demo", *short, "--workers", 2, "--json", wrapper=trace) as run:
        result = run.json()
        wait_for(lambda: not run.family(), 15)
        assert "Error" not in run.err  # such as logs that missed the server
    assert result["average_accuracy"] > 70 and [session["workers"] for session in result["sessions"]] == [2, 1, 1]
    addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', (tmp_path / "trace").read_text()))
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_edits_run_on_prefect_and_ray_unless_told_otherwise(live, tmp_path):
    with Program("fscil", "class", "merge", "red", "green", "--json") as edit:
        assert edit.json()["version"] == 2
    with Program("fscil", "erase", write(tmp_path, files(["blue"], 1)) / "blue", "--yes", "--json") as erase:
        assert erase.json()["version"] == 3
    assert [(row["name"], row["images"]) for row in fscil("class", "list")] == [("blue", 19), ("green", 40)]


def test_ctrl_c_leaves_no_process_and_the_run_resumes(store, colours, caplog):
    command = ("run", TINY, "--data", colours, "--set", "method.schedule.epochs=60")
    with Program("fscil", *command) as run:
        wait_for(lambda: list(store.glob("checkpoints/[!.]*")), 240)
        run.interrupt()
        assert run.process.wait(60) == 130 and "Traceback" not in run.err, run.err
        wait_for(lambda: not run.family(), 15)
    caplog.set_level("INFO", "fscil")
    assert len(fscil(*command, "--local")["sessions"]) == 5
    assert "Resuming the base session" in caplog.text and not list(store.glob("checkpoints/[!.]*"))


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"RAY_ADDRESS": "127.0.0.1:1"}, "Cannot join the Ray cluster"),
        ({"PREFECT_API_URL": "http://127.0.0.1:1/api"}, "No Prefect server"),
    ],
)
def test_a_configured_service_that_is_down_is_named(store, colours, environment, message):
    with Program("fscil", "run", TINY, "--data", colours, env=environment) as run:
        assert run.process.wait(120) == 1 and message in run.err and "Traceback" not in run.err, run.err
