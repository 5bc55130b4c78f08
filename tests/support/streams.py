"""Live streams of generated images."""

import time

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
