"""What Prefect and Ray add, and each command that users call."""

import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import fscil
from benchmarks.harness import Bench, seconds
from tests.support.commands import Program
from tests.support.services import free_port
from tests.support.streams import log_of

BRIEF = ("--set=method.schedule.max_steps=2", "--set=live.max_loss=100")


def orchestration(bench: Bench) -> dict[str, Any]:
    """Six sessions from cold, through the embedded Prefect and Ray and with `--local`."""
    command = ("run", "quick-frozen", "--data", bench.images(21, 20))
    local, whole = bench.fscil("local", *command, "--local").seconds, bench.fscil("whole", *command).seconds
    return {"local_seconds": local, "added_seconds": whole - local}


def sweep(bench: Bench) -> dict[str, Any]:
    """Six values of α in one sweep, against six runs that share nothing. Both go through Prefect and Ray."""
    alphas, data = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0], ("--data", bench.images(10, 20), "--set=backbone.size=56")
    (bench.folder / "alpha.yaml").write_text(f"config: quick\ngrid: {{method.incremental.alpha: {alphas}}}")
    together = bench.fscil("sweep", "sweep", bench.folder / "alpha.yaml", *data).seconds
    singly = sum(
        bench.fscil(str(a), "run", "quick", *data, f"--set=method.incremental.alpha={a}").seconds for a in alphas
    )
    return {"seconds": together, "singly_seconds": singly, "times_faster": singly / together}


def promotion(bench: Bench) -> dict[str, Any]:
    """From the start of `prefect deployment run` to the commit of a 5-way 5-shot batch, under a warm `fscil up`."""
    store = _based(bench)
    readings = []
    with Program(
        "fscil",
        "up",
        "--store",
        store,
        "--port",
        free_port(),
        "--interval",
        3600,
        env={"PREFECT_HOME": str(bench.folder / "prefect")},
    ) as up:
        url = re.findall(r"PREFECT_API_URL=(\S+)", up.says("Serving").out)[0]
        for first in (5, 10, 15):
            fscil.open_stream(store).submit(bench.images(5, 5, first))
            started = datetime.now(UTC)
            Program(
                "prefect", "deployment", "run", "fscil-stream/default", "--watch", env={"PREFECT_API_URL": url}
            ).succeeds()
            head = log_of(store).head()
            readings.append(
                {"seconds": (head.created - started).total_seconds(), "session_seconds": head.metrics.seconds}
            )
    return {"cold": readings[0], "warm": readings[1:]}


def commands(bench: Bench) -> dict[str, Any]:
    """Seconds on a small and a large input, and the floor that imports set."""
    store = _based(bench)
    one, small, large = next(bench.images(1, 1).glob("*/*")), bench.images(1, 5, 5), bench.images(10, 50, 6)
    found: dict[str, Any] = {
        "import_seconds": seconds(lambda: Program("python", "-c", "import fscil.session.run").succeeds())
    }
    for size, batch in (("5 images", small), ("500 images", large)):
        found[size] = {
            "submit": bench.fscil("live", "submit", batch).seconds,
            "learn": bench.fscil("live", "learn", "--local").seconds,
            "predict": bench.fscil("live", "predict", batch, cache=size).seconds,
            "predict_again": bench.fscil("live", "predict", batch, cache=size).seconds,
            "report": bench.fscil("live", "report", "-o", bench.folder / "report").seconds,
        }
    stream = fscil.open_stream(store)
    found["api_predict_one_image"] = bench.uncached(lambda: list(stream.predict(one)), 9)
    found["api_predict_500_images"] = bench.uncached(lambda: list(stream.predict(large)))
    found["api_predict_500_images_again"] = seconds(lambda: list(stream.predict(large)))
    return found | {"export": bench.fscil("live", "export", "-o", bench.folder / "model.onnx").seconds}


def serving(bench: Bench) -> dict[str, Any]:
    """Over HTTP on loopback, against the Python API on the same images."""
    store, port, folder = _based(bench), free_port(), bench.images(4, 50)
    bodies = [path.read_bytes() for path in folder.glob("*/*")]

    def post(body: bytes) -> bytes:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/predict", body).read()

    stream = fscil.open_stream(store)
    direct = bench.uncached(lambda: list(stream.predict(folder)), 3)
    with Program("fscil", "serve", "--store", store, "--port", port) as server, ThreadPoolExecutor(32) as pool:
        start = seconds(lambda: server.says("Serving"))
        latency, loaded = seconds(lambda: post(bodies[0]), 21), seconds(lambda: list(pool.map(post, bodies)))
    return {
        "start_seconds": start,
        "latency_seconds": latency,
        "images_per_second": len(bodies) / loaded,
        "share_of_api": direct / loaded,
    }


def _based(bench: Bench) -> str:
    bench.fscil("live", "init", "quick", *BRIEF)
    bench.fscil("live", "submit", bench.images(5, 20))
    bench.fscil("live", "learn", "--local")
    return str(bench.folder / "live/store")
