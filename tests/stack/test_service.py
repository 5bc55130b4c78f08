"""`fscil up` and `fscil serve`, as an operator runs them."""

import json
import random
import re
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from fscil.store.objects import Store
from tests.stack.test_cluster import ask
from tests.support import faults
from tests.support.commands import Program, fscil, refusal, wait_for
from tests.support.images import TINY, files, write
from tests.support.services import free_port
from tests.support.streams import BASE, batches, drop, drop_base

pytestmark = pytest.mark.stack


def test_the_operators_four_commands(minio, colours, tmp_path):
    store = f"{minio.bucket()}/fscil"
    fscil("init", TINY, "--store", store)
    settings = {"PREFECT_HOME": str(tmp_path / "prefect"), "FSCIL_IDLE_SECONDS": "8"}
    with Program("fscil", "up", "--store", store, "--port", free_port(), "--cron", "0 0 1 1 *", env=settings) as up:
        url = re.search(r"export PREFECT_API_URL=(\S+)", up.says("Serving").out)[1]

        def trigger(deployment, *arguments):
            command = ("deployment", "run", f"fscil-{deployment}/default", "--watch", "--watch-interval=1", *arguments)
            Program("prefect", *command, env={"PREFECT_API_URL": url}).succeeds()

        drop_base(store)
        drop(store, "bad", {"cyan/0.png": b"junk"})
        fscil("submit", write(tmp_path / "week12", files(["cyan"])), "--store", store)
        trigger("stream")
        assert batches(fscil("status", "--store", store)) == ["base", "week12"]
        assert any("cyan/0.png" in str(artifact["data"]) for artifact in ask(url, "artifacts"))
        assert up.family("ray::WarmWorker")
        wait_for(lambda: not up.family("ray::WarmWorker"), 30)

        trigger("edit", "-p", 'edit={"kind": "rename", "old": "cyan", "new": "sky"}')
        assert fscil("status", "--store", store)["classes"][-1] == "sky"

        (tmp_path / "s.yaml").write_text(yaml.safe_dump({"config": TINY, "set": {"protocol.ways": 4}}))
        trigger("sweep", "-p", f"sweep={tmp_path / 's.yaml'}", "-p", f"data={colours}")
        trigger("benchmark", "-p", f"config={TINY}", "-p", f"data={colours}", "-p", "stream=bench")
        assert fscil("status", "--store", store, "--stream", "bench")["version"] == 5

        opened = Store(store)
        commits = [opened.fs.cat_file(path) for path in opened.fs.glob(opened.path("streams/*/log/*"))]
        recorded = str([commits, *(ask(url, route) for route in ("flow_runs", "deployments", "logs", "artifacts"))])
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            assert minio.environment[name] not in recorded + up.out + up.err
        up.interrupt()
        assert up.process.wait(60) == 0
        wait_for(lambda: not up.family(), 15)


def test_the_schedule_finishes_the_work_through_kills(tmp_path):
    calm, disturbed = (faults.prepare(str(tmp_path / name), epochs=80) for name in ("calm", "disturbed"))
    kills = ["worker killed", "service killed", "flow killed"]  # after the last, only the schedule starts a run
    landed = faults.disturb_service(disturbed, tmp_path / "prefect", kills, random.Random(0))
    assert [fault for fault, _ in landed] == kills
    assert faults.model_of(disturbed) == faults.undisturbed(calm)


def test_serve_loses_no_request_through_a_promotion_and_a_rollback(live):
    assert "needs a token" in refusal("serve", "--host", "0.0.0.0")
    port, image = free_port(), files(["cyan"], 1, start=99)["cyan/99.png"]

    def post(body, token="secret"):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/predict?top_k=2", body, {"Authorization": f"Bearer {token}"}
        )
        try:
            return json.load(urllib.request.urlopen(request, timeout=60))
        except urllib.error.HTTPError as error:
            return error.code

    answers, done = [], threading.Event()

    def load():
        for _ in range(3000):
            answers.append(post(image))
            if done.wait(0.03):
                break

    with Program("fscil", "serve", "--port", port, "--max-megabytes", 0.01, env={"FSCIL_TOKEN": "secret"}) as server:
        server.says("Serving")
        assert [post(image, "guess"), post(b"junk"), post(bytes(20_000))] == [401, 422, 413]
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(load) for _ in range(4)]
            try:
                wait_for(lambda: answers)
                drop(live, "one", files(["cyan"]))
                fscil("learn", "--local")
                wait_for(lambda: answers[-1]["version"] == 2, 30)
                fscil("rollback", 1)
                wait_for(lambda: answers[-1]["version"] == 3, 30)
            finally:
                done.set()
        assert not any(client.exception() for client in clients)
    assert {answer["version"] for answer in answers} == {1, 2, 3}
    assert all(
        answer["label"] in (["cyan"] if answer["version"] == 2 else BASE) and len(answer["top"]) == 2
        for answer in answers
    )
