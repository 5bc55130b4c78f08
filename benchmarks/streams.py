"""Long streams."""

import shutil
import statistics
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import fscil
from benchmarks.harness import Bench, python, seconds
from fscil import switches
from fscil.catalogue.entries import Row, batch_entry
from fscil.catalogue.packs import write_table
from fscil.hashing import blob_name
from fscil.live.committing import publish
from fscil.live.inbox import inbox_key, list_arrivals
from fscil.sources.collection import Collection
from fscil.sources.source import Source
from fscil.store.blobs import writing
from fscil.store.log import Log
from tests.support.images import TINY, files, write
from tests.support.services import Minio
from tests.support.streams import log_of

VERSIONS = (10, 10_000)
REPEATS = 5


def many_versions(bench: Bench) -> dict[str, Any]:
    """`quick` at 10,000 versions against 10, each with a batch in the inbox, a pack and a row in the catalogue."""
    found = {"folder": _versions(bench, str(bench.folder / "store"), "folder")}
    if shutil.which("minio"):
        server = Minio(bench.folder)
        with switches.environment(server.environment), ExitStack() as stack:
            stack.callback(server.stop)
            found["minio"] = _versions(bench, server.bucket(), "minio")
    return found


def _versions(bench: Bench, store: str, place: str) -> dict[str, Any]:
    """The two streams share a base and are timed in turn, so that a change in the machine's speed affects both."""
    streams, logs = [], []
    for versions in VERSIONS:
        name = f"at-{versions}"
        streams.append(
            fscil.create_stream("quick", store, name, {"method.schedule.max_steps": 2, "live.max_loss": 100})
        )
        streams[-1].learn(bench.images(3, 100))
        logs.append(log_of(store, name))
        _fill(bench, logs[-1], versions)
    return _timings(bench, streams, logs, place)


def _timings(bench: Bench, streams: list[fscil.Stream], logs: list[Log], place: str) -> dict[str, Any]:
    store = logs[0].store.url
    fresh = iter(sorted(bench.images(10, 100, 3).glob("*/*")))

    def submit(stream: fscil.Stream) -> None:
        """25 images that no cache has seen."""
        folder = bench.folder / place / uuid.uuid4().hex
        write(folder, {f"class {n % 5}/{n}.jpg": next(fresh).read_bytes() + folder.name.encode() for n in range(25)})
        stream.submit(folder)

    def status(stream: fscil.Stream, log: Log) -> float:
        return seconds(lambda: python("-m", "fscil", "status", "--store", store, "--stream", log.stream))

    def session(stream: fscil.Stream, log: Log) -> float:
        submit(stream)
        started = datetime.now(UTC)
        (outcome,) = stream.learn()
        return (log.read(outcome.version).created - started).total_seconds()

    def learn_command(stream: fscil.Stream, log: Log) -> float:
        submit(stream)
        return seconds(lambda: python("-m", "fscil", "learn", "--local", "--store", store, "--stream", log.stream))

    def compared(measure: Callable[[fscil.Stream, Log], float]) -> dict[str, Any]:
        rounds = [list(map(measure, streams, logs)) for _ in range(REPEATS + 1)][1:]
        short, long = map(statistics.median, zip(*rounds, strict=True))
        return {"seconds": [short, long], "ratio": long / short}

    commits = logs[-1].store.entries(f"{logs[-1].folder}/log").values()
    return {
        "largest_commit_kilobytes": max(info["size"] for info in commits) / 1000,
        "status": compared(status),
        "warm_session_until_served": compared(session),
        "learn_command": compared(learn_command),
    }


def _fill(bench: Bench, log: Log, versions: int) -> None:
    """Commit one-image batches of the first class as the learner would, but without a session for each."""
    head, store = log.head(), log.store
    folder = write(bench.folder / f"filler-{versions}", files(["red"], versions - head.version))
    with ExitStack() as stack:
        source = Source(str(folder), stack)
        collection, packs = Collection(source, source.labelled(), stack), {}
        for sample in collection.samples:
            write_table(collection, [sample], pack := bench.folder / "pack")
            packs[sample.id] = pack.read_bytes()
            uploads = {f"{head.model.classes[0]}/image.png": collection.read(sample), "_SUCCESS": b""}
            for path, data in uploads.items():
                store.write(f"{inbox_key(log)}/{sample.id}/{path}", data)
    for arrival in list_arrivals(log, log.ledger(head)):
        with writing(store) as blobs:
            pack = blob_name(packs[arrival.name], ".parquet")
            store.write(f"blobs/{pack}", packs[arrival.name])
            entry = batch_entry(head.version + 1, arrival.name, [Row(arrival.name, 1, "train", pack, "image.png")], {})
            ledger = head.ledger.extended((arrival.name, arrival.fingerprint, None))
            draft = head.child(
                "incremental", batch=arrival.name, catalogue=head.catalogue.extended(entry), ledger=ledger
            )
            head = publish(log, blobs, draft, head)


def many_classes(bench: Bench) -> dict[str, Any]:
    """Two-class five-shot sessions of `dem_sdc` on a debug model, as the stream grows to 1,000 classes."""
    store = bench.folder / "store"
    stream = fscil.create_stream(
        TINY, store, overrides={"method.incremental.schedule.epochs": 30, "live.max_loss": 100}
    )
    found, known = {}, 0

    def learn(count: int) -> tuple[float, int]:
        nonlocal known
        stream.submit(write(bench.folder / str(known), files([f"class {n}" for n in range(known, known + count)])))
        known += count
        before = _model_bytes(store)
        return seconds(stream.learn), _model_bytes(store) - before

    for classes in (100, 250, 500, 1000):
        learn(classes - known - 2 * REPEATS)
        times, sizes = zip(*(learn(2) for _ in range(REPEATS)), strict=True)
        found[f"{classes}_classes"] = {"seconds": statistics.median(times), "megabytes": statistics.median(sizes) / 1e6}
    return found


def _model_bytes(store: Path) -> int:
    return sum(path.stat().st_size for path in store.glob("blobs/*.safetensors"))
