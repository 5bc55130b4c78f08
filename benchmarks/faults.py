"""The fault suite at length. Each round must verify, learn each batch once, and end with the undisturbed model."""

import itertools
import random
import sys
from collections import Counter
from contextlib import ExitStack
from typing import Any

from benchmarks.harness import Bench, Unavailable
from fscil import switches
from tests.support import faults as suite
from tests.support.commands import Program
from tests.support.services import Minio, TwoNodes

LEARNER_FAULTS = {"learner killed": 80, "S3 stopped": 8, "full disk": 15, "lost reply": 10}
SERVICE_FAULTS = ["worker killed", "flow killed", "service killed"] * 3
CLUSTER_FAULTS = ["node killed", "worker killed", "node killed", "node killed"]
RACES = 3
EPOCHS = 60  # long enough for kills to land in the base session, and for some to land after it


def faults(bench: Bench) -> dict[str, Any]:
    if not Minio.installed:
        raise Unavailable("minio is not on PATH")
    minio, rng = Minio(bench.folder), random.Random(0)
    folders = (str(bench.folder / str(number)) for number in itertools.count())
    landed: Counter[str] = Counter()
    recoveries: dict[str, list[float]] = {}

    def check(store: str, reference: dict[str, str]) -> None:
        assert suite.model_of(store) == reference, "the model differs from an undisturbed run's"
        landed["rounds checked"] += 1
        print(dict(landed), file=sys.stderr, flush=True)

    def under_service(wanted: list[str], reference: dict[str, str], cluster: TwoNodes | None = None) -> None:
        while wanted:
            store = suite.prepare(minio.bucket(), EPOCHS)
            struck = suite.disturb_service(store, bench.folder / "prefect", wanted, rng, cluster)
            for fault, took in struck:
                landed[fault] += 1
                recoveries.setdefault(fault, []).append(took)
            wanted = wanted[len(struck) :]
            check(store, reference)

    with switches.environment(minio.environment), ExitStack() as stack:
        stack.callback(minio.stop)
        reference = suite.undisturbed(suite.prepare(next(folders)))
        for fault, wanted in LEARNER_FAULTS.items():
            while landed[fault] < wanted:
                store = suite.prepare(minio.bucket() if fault == "S3 stopped" or rng.random() < 0.5 else next(folders))
                landed[fault] += suite.disturb_learners(store, fault, wanted - landed[fault], rng, minio)
                check(store, reference)
        for _ in range(RACES):
            suite.race(store := suite.prepare(minio.bucket()))
            landed["races of eight learners and gc"] += 1
            check(store, reference)
        under_service(SERVICE_FAULTS, suite.undisturbed(suite.prepare(next(folders), EPOCHS)))
        cluster, calm = stack.enter_context(TwoNodes()), suite.prepare(minio.bucket(), EPOCHS)
        Program("fscil", "learn", "--store", calm, env=cluster.environment | suite.STEADY).succeeds()
        under_service(CLUSTER_FAULTS, suite.model_of(calm), cluster)
    return {
        "landed": landed,
        "most_seconds_until_new_work_was_stored": {f: max(times) for f, times in recoveries.items()},
    }
