"""Disturb a stream while it learns, and require the undisturbed model. `benchmarks.faults` does so at length."""

import errno
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from unittest import mock

import psutil

import fscil
from fscil.store.gc import collect
from fscil.store.objects import Store
from fscil.store.verify import verify
from tests.support.commands import Program, wait_for
from tests.support.images import TINY, files
from tests.support.services import free_port
from tests.support.streams import drop, drop_base, log_of

NOVEL = ("yellow", "cyan", "purple", "white")
STEADY = {"OMP_NUM_THREADS": "1"}  # the thread count changes the order of floating-point sums

# Learners fork from a process that has torch loaded, so that a kill lands in their work rather than in their imports.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["fscil.session.run", "fscil.api", "fscil.live.intake", "s3fs", "torch._dynamo", __name__]
)


def prepare(store, epochs=2):
    fscil.create_stream(TINY, store, overrides={"method.schedule.epochs": epochs})
    drop_base(store)
    for name in NOVEL:
        drop(store, name, files([name]))
    return store


def finished(store):
    return log_of(store).has(1 + len(NOVEL))


def model_of(store):
    """The final weights' hashes, after checking that the store is sound and has each batch once, in order."""
    assert verify(Store(store)).problems == []
    assert [entry.batch for entry in fscil.open_stream(store).status().history[1:]] == ["base", *NOVEL]
    return log_of(store).head().model.parts


def _learn(store, environment, fault, number):
    import torch

    torch.set_num_threads(1)
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    calls = Counter()

    def at_call(owner, name, action):
        real = getattr(owner, name)

        def wrapper(*args, **options):
            calls[name] += 1
            return action(lambda: real(*args, **options)) if calls[name] == number else real(*args, **options)

        return mock.patch.object(owner, name, wrapper)

    def fill_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def lose_reply(call):
        call()
        raise TimeoutError("no reply")

    def stop_s3(call):
        threading.Timer(0.002, os.kill, [int(environment["MINIO_PID"]), signal.SIGKILL]).start()
        return call()

    patches = {
        "full disk": lambda: at_call(os, "fsync", fill_disk),
        "lost reply": lambda: at_call(Store, "_create", lose_reply),
        "S3 stopped": lambda: at_call(Store, "upload", stop_s3),
    }
    with patches.get(fault, ExitStack)():
        try:
            fscil.open_stream(store).learn()
        except (fscil.Outage, OSError):
            sys.exit(3)


def learner(store, cache, fault=None, number=0, **environment):
    variables = {**os.environ, **environment, "FSCIL_CACHE": cache}
    process = _FORKS.Process(target=_learn, args=(store, variables, fault, number))
    process.start()
    return process


def undisturbed(store):
    with tempfile.TemporaryDirectory() as cache:
        learner(store, cache).join()
    return model_of(store)


def disturb_learners(store, fault, times, rng: random.Random, minio=None):
    """Inject `fault` up to `times` times, then let the stream finish. Returns how many landed."""
    landed = 0
    with tempfile.TemporaryDirectory() as cache:
        while landed < times and not finished(store):
            number = rng.randint(1, 2 if fault == "lost reply" else 8)
            process = learner(store, cache, fault, number, MINIO_PID=str(minio.process.pid) if minio else "")
            if fault == "learner killed":
                process.join(rng.uniform(0.02, 0.3 if Store(store).local else 1))
                process.kill()
            process.join()
            assert process.exitcode in (0, 3, -signal.SIGKILL), "a learner failed in an unforeseen way"
            landed += process.exitcode != 0 or fault == "lost reply"
            if minio and minio.process.poll() is not None:
                minio.start()
            assert verify(Store(store)).problems == []
        learner(store, cache).join()
    return landed


def race(store, learners=8):
    """Each with a cache of its own, as on separate machines, so that no local lock keeps them apart."""
    with tempfile.TemporaryDirectory() as folder:
        processes = [learner(store, f"{folder}/{number}") for number in range(learners)]
        while any(process.is_alive() for process in processes):
            collect(Store(store), abandoned_after_hours=1)
            time.sleep(0.3)
    assert [process.exitcode for process in processes] == [0] * learners


def start_service(store, home, environment=None):
    arguments = ("up", "--store", store, "--port", free_port(), "--interval", 5)
    return Program("fscil", *arguments, env={**STEADY, "PREFECT_HOME": str(home), **(environment or {})}).says(
        "Serving"
    )


def disturb_service(store, home, faults, rng: random.Random, cluster=None):
    """Under `fscil up`, inject `faults` in turn, each once work is under way. Returns (fault, seconds until a session
    ran again) for those that landed before the stream finished."""
    landed, environment = [], cluster.environment if cluster else None
    service = start_service(store, home, environment)

    def victims(fault):
        if fault == "flow killed":  # Prefect starts a flow run in one of these two ways
            return [*service.family("spawn_main"), *service.family("prefect.engine")]
        workers = [
            process
            for title in ("ray::RayTrainWorker", "ray::WarmWorker")
            for process in (cluster or service).family(title)
        ]
        return rng.sample(workers, min(1, len(workers)))

    def progress():
        opened = Store(store)
        return log_of(store).versions(), [
            info.get("mtime") or info.get("ETag") for info in opened.entries("checkpoints").values()
        ]

    def await_progress():
        before = progress()
        wait_for(lambda: finished(store) or progress() != before, 300)

    try:
        await_progress()
        for fault in faults:
            time.sleep(rng.uniform(0, 0.3))
            if finished(store):
                break
            if fault in ("worker killed", "flow killed"):
                for process in wait_for(partial(victims, fault), 30):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            elif fault == "node killed":
                cluster.replace_worker_node()
            else:
                service.kill()
            struck = time.monotonic()
            time.sleep(1)  # so that a write which was already on its way is not taken for recovery
            if fault == "service killed":
                service = start_service(store, home, environment)
            await_progress()
            landed.append((fault, time.monotonic() - struck))
        wait_for(lambda: finished(store), 300)
    finally:
        service.__exit__()
    return landed
