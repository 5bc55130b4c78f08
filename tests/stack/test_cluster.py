"""On two Ray nodes, with MinIO and a Prefect server that the commands did not start."""

import json
import os
import random
import urllib.request

import pytest
import torch
import yaml
from fscil.flows.server import prefect_api
from safetensors.torch import load_file

from fscil import switches
from fscil.store.blobs import Blobs
from fscil.store.objects import Store
from tests.support import faults
from tests.support.commands import Program, fscil, sets, wait_for
from tests.support.images import TINY
from tests.support.services import free_port
from tests.support.streams import log_of

pytestmark = pytest.mark.stack

# Where Ray put the work, from its own records.
PLACEMENT = """
import json, ray
from ray._private.state import actors, state
ray.init(log_to_driver=False)
ranks = [a["Address"]["NodeID"] for a in actors().values() if a["ActorClassName"] == "RayTrainWorker"]
from ray.core.generated.gcs_pb2 import TaskEvents
tasks = [TaskEvents.FromString(e).task_info for e in state._global_state_accessor.get_task_events()]
print(json.dumps([ranks, [dict(t.required_resources) for t in tasks if "session_on_worker" in t.name]]))
"""


@pytest.fixture(scope="module")
def services(cluster):
    with prefect_api(free_port()) as ready:
        url = ready()
        with switches.environment(cluster.environment):
            yield url


def ask(url, route):
    request = urllib.request.Request(f"{url}/{route}/filter", b"{}", {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))


def test_ddp_spans_both_nodes_and_equals_one_process(services, minio, colours, tmp_path):
    still = {"method.augmentation.min_area": 1, "method.augmentation.flip": False, "imagery.overhead": False}
    command = (
        "run",
        TINY,
        "--data",
        colours,
        *sets(
            {
                **still,
                "method.schedule.optimizer": "sgd",
                "method.schedule.lr": 0.05,
                "method.experts.scale": 30,
                "protocol.ways": 2,
            }
        ),
    )
    stores = [minio.bucket(), str(tmp_path)]
    with Program("fscil", *command, "--store", stores[0], "--json") as run:
        results = [run.json(), fscil(*command, "--store", stores[1], "--local")]
    assert results[0]["average_accuracy"] == results[1]["average_accuracy"]
    for part in ("adapter", "top", "projectors"):
        ddp, alone = (
            load_file(Blobs(Store(store)).fetch(log_of(store, results[0]["stream"]).read(1).model.parts[part]))
            for store in stores
        )
        torch.testing.assert_close(ddp, alone, atol=2e-6, rtol=1e-3)
        assert part != "adapter" or ddp["experts.0.up"].abs().max() > 1e-4

    ranks, tasks = json.loads(Program("python", "-c", PLACEMENT).succeeds().out.splitlines()[-1])
    assert len(set(ranks)) == 2 and [task["GPU"] for task in tasks] == [1, 1]
    wait_for(
        lambda: sorted(task["name"] for task in ask(services, "task_runs")) == ["session-0", "session-1", "session-2"]
    )
    assert len(ask(services, "artifacts")) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workers=3"], "more than the cluster has: 2 GPUs"),
        (["--store=folder"], "is a local folder, but the cluster has 2 nodes"),
        (["--set=method.schedule.lr=1e30", "--workers=1"], "The loss is not finite"),
    ],
)
def test_what_cannot_work_ends_with_its_cause(services, minio, colours, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    store = minio.bucket()
    with Program("fscil", "run", TINY, "--data", colours, "--store", store, *arguments) as run:
        assert run.process.wait(240) == 1 and message in run.err and "Traceback" not in run.err, run.err
    assert Store(store).names("streams") == []


def test_a_node_with_another_version_is_refused(services, minio, colours):
    older = "import fscil.version; fscil.version.VERSION = '0.0.1'; from fscil.cli import main; main()"
    with Program("python", "-c", older, "run", TINY, "--data", colours, "--store", minio.bucket()) as run:
        assert run.process.wait(120) == 1 and "but this is 0.0.1" in run.err, run.err


def test_a_sweep_survives_the_death_of_its_driver(services, minio, colours, tmp_path):
    fields = {
        "config": TINY,
        "gpus_per_trial": 0.5,
        "max_concurrent": 2,
        "grid": {"method.incremental.alpha": [0.1, 0.5, 0.9]},
    }
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(fields))
    store = minio.bucket()
    command = ("fscil", "sweep", tmp_path / "s.yaml", "--data", colours, "--store", store, "--json")
    with Program(*command) as first:
        wait_for(lambda: Store(store).names("streams") and log_of(store, Store(store).names("streams")[0]).has(2), 240)
        first.process.kill()
    with Program(*command) as second:
        result = second.json()
    assert result["base_sessions_trained"] == 0 and all(trial["average_accuracy"] > 90 for trial in result["trials"])
    assert len(result["trials"]) == 3 and fscil("verify", "--store", store)["ok"]


def test_ray_data_predicts_what_one_process_does(services, minio, colours):
    store = faults.prepare(minio.bucket())
    fscil("learn", "--local", "--store", store)
    with Program("fscil", "predict", colours, "--store", store, "--workers", 2, "--json") as run:
        spread, alone = run.json(), fscil("predict", colours, "--store", store)
    assert [(row["path"], row["label"]) for row in spread] == [(row["path"], row["label"]) for row in alone]


def test_a_lost_node_changes_nothing(services, cluster, minio):
    stores = [faults.prepare(minio.bucket(), epochs=30) for _ in range(2)]
    with Program("fscil", "learn", "--store", stores[0], env=faults.STEADY) as calm:
        calm.succeeds()
    home = os.environ["PREFECT_HOME"]
    assert faults.disturb_service(stores[1], home, ["node killed"], random.Random(0), cluster)
    assert faults.model_of(stores[1]) == faults.model_of(stores[0])
