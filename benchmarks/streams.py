"""Long streams."""

import shutil
import statistics
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import torch

import fscil
from benchmarks.harness import Bench, python, seconds
from fscil import switches
from fscil.config import load_experiment
from fscil.engine import Engine
from fscil.live.inbox import survey
from fscil.session import state
from fscil.store.blobs import writing
from fscil.store.objects import Store
from tests.support.images import TINY, files
from tests.support.services import Minio
from tests.support.streams import drop, drop_base, log_of


def many_versions(bench: Bench) -> dict[str, Any]:
    """At 1,000 versions against 10. The versions between are real commits of one-image batches, with no new model."""
    found = {"folder": _versions(str(bench.folder / "store"))}
    if shutil.which("minio"):
        server = Minio(bench.folder)
        with switches.environment(server.environment), ExitStack() as stack:
            stack.callback(server.stop)
            found["minio"] = _versions(server.bucket())
    return found


def _versions(store: str) -> dict[str, Any]:
    stream, log = fscil.create_stream(TINY, store), log_of(store)
    drop_base(store)
    stream.learn()
    readings, fresh = [], iter(range(100, 200))
    for versions in (10, 1000):
        head = log.head()
        for version in range(head.version, versions):
            log.store.write(f"streams/default/inbox/b{version}/red/0.png", files(["red"], 1)["red/0.png"])
        waiting = survey(log, head.model_copy(update={"config": load_experiment(TINY, {"live.quiet_seconds": 0})}))
        for arrival in waiting.ready:
            batch = log.read(1).batch.model_copy(update={"name": arrival.name, "fingerprint": arrival.fingerprint})
            parent, head = head, head.child("incremental", batch, model=head.model, metrics=head.metrics)
            log.append(head, parent)

        def session(learn: Any) -> float:
            number = next(fresh)
            drop(store, f"new{number}", files(["red"], 1, start=number))
            return seconds(learn)

        def warm_until_promoted() -> float:
            number = next(fresh)
            drop(store, f"new{number}", files(["red"], 1, start=number))
            started = datetime.now(UTC)
            (outcome,) = stream.learn()
            return (log.read(outcome.version).created - started).total_seconds()

        readings.append(
            {
                "status": seconds(lambda: python("-m", "fscil", "status", "--store", store), 3),
                "learn_command": session(lambda: python("-m", "fscil", "learn", "--local", "--store", store)),
                "warm_session": statistics.median(warm_until_promoted() for _ in range(3)),
            }
        )
    return {
        name: {"seconds": [at[name] for at in readings], "ratio": readings[1][name] / readings[0][name]}
        for name in readings[0]
    }


def many_classes(bench: Bench) -> dict[str, Any]:
    """500 two-class sessions of `dem_sdc` on generated features, with its state stored after each."""
    config = load_experiment(TINY, {"method.incremental.schedule.epochs": 30, "method.experts.enabled": False})
    engine, store = Engine(config.engine), Store(str(bench.folder / "store"))
    method: Any = state.create(config, engine.device)[0]
    width, readings, stored = sum(method.encoders()[0].widths), [], set()
    for session in range(500):
        features = (torch.randn(2, width).repeat_interleave(5, 0) + torch.randn(10, width)).to(engine.device.where)
        labels = torch.arange(2 * session, 2 * session + 2, device=features.device).repeat_interleave(5)

        def learn(session: int = session, features: Any = features, labels: Any = labels) -> set[str]:
            method.expand(session + 1, 2)
            method.remember(features, labels, slice(2 * session, None), engine)
            with writing(store) as blobs:
                return set(state.save(method, blobs, engine.device).values())

        saved: set[str] = set()
        took = seconds(lambda saved=saved, learn=learn: saved.update(learn()))
        readings.append((took, sum(store.fs.size(store.path(f"blobs/{blob}")) for blob in saved - stored)))
        stored |= saved
    found: dict[str, Any] = {"experts": method.top.count}
    for classes in (100, 250, 500, 1000):
        times, sizes = zip(*readings[classes // 2 - 9 : classes // 2], strict=True)
        found[f"{classes}_classes"] = {"seconds": statistics.median(times), "megabytes": statistics.median(sizes) / 1e6}
    return found
