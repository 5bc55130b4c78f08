"""Live streams of generated images."""

import itertools
import time
from contextlib import ExitStack, contextmanager

import pytest

from fscil.config import override
from fscil.experiments.benchmark import advance
from fscil.experiments.planning import Planner
from fscil.session.runner import run_here
from fscil.store.blobs import writing
from fscil.store.log import Log
from fscil.store.objects import Store
from tests.support.images import files

BASE = ("red", "green", "blue")


def log_of(store, stream="default"):
    return Log(Store(str(store)), stream)


def drop(store, batch, contents, done=True):
    """As `aws s3 cp --recursive` would."""
    opened = Store(str(store))
    for path, data in {**contents, **({"_SUCCESS": b""} if done else {})}.items():
        opened.write(f"streams/default/inbox/{batch}/{path}", data)
    time.sleep(0.02)  # file times tick coarsely, and decide the order


def drop_base(store, done=True):
    drop(store, "base", files(BASE, 20), done)


def batches(status):
    return [entry["batch"] for entry in status["history"] if entry["batch"]]


def benchmarked(config, data, folder):
    """The commits of a benchmark's three sessions, in the stream `default`."""
    store = Store(str(folder))
    with writing(store) as blobs, ExitStack() as stack:
        plan = Planner(blobs, str(data), stack).plan(override(config, {"protocol.ways": 2}), "", "default")
        for session in range(3):
            advance(store, blobs.writer, plan, session, run_here)
    return [log_of(folder).read(version) for version in (1, 2, 3)]


def answers(stream, probes, **options):
    """For each image, the probability of every class by name."""
    found = stream.predict(probes, top_k=999, **options)
    return [{candidate.label: candidate.confidence for candidate in prediction.top} for prediction in found]


def assert_same_answers(one, other, tolerance=0.02):
    assert one and len(one) == len(other)
    for first, second in zip(one, other, strict=True):
        assert first == pytest.approx(second, abs=tolerance)


def every_file(store):
    """Key → content, of a folder or a bucket."""
    opened = Store(str(store))
    return {path.removeprefix(opened.path("")): opened.fs.cat_file(path) for path in opened.fs.find(opened.path(""))}


def encoded_images(monkeypatch):
    """A list that gains the number of images in each pass through an encoder."""
    from fscil.engine.encoder import Encoder

    sizes, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, pixels: sizes.append(len(pixels)) or call(self, pixels))
    return sizes


@contextmanager
def dying_at(step, monkeypatch):
    """From that change to a store on, counted from 0, every change is interrupted, clean-ups too."""
    calls = itertools.count()

    def dying(real):
        def change(*arguments):
            if next(calls) >= step:
                raise KeyboardInterrupt
            return real(*arguments)

        return change

    with monkeypatch.context() as patch:
        for name in ("write", "upload", "create", "delete"):
            patch.setattr(Store, name, dying(getattr(Store, name)))
        yield
