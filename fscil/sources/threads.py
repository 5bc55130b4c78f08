"""Run reading and decoding in threads. Both release the GIL, so threads can use every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from more_itertools import chunked

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threaded(function: Callable[[T], R], values: Iterable[T], threads: int = CORES, chunk: int = 8) -> Iterator[R]:
    """Yield `function(value)` for each value, in order. Each task of the thread pool handles `chunk` values.

    Unlike `Executor.map`, this reads `values` only a little ahead of the consumer, so memory stays bounded.
    """
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[list[R]]] = deque()
        for group in chunked(values, chunk):
            waiting.append(pool.submit(lambda group: [function(value) for value in group], group))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


@contextmanager
def feeding(values: Iterable[T]) -> Iterator[tuple[Executor, Iterator[T]]]:
    """Yield a one-thread executor, and an iterator over `values` for a task on that thread to consume.

    Once the block is left, the iterator raises `CancelledError`. That ends the task early, so Ctrl-C need not wait.
    """
    left = threading.Event()

    def feed() -> Iterator[T]:
        for value in values:
            if left.is_set():
                raise CancelledError
            yield value

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread, feed()
        finally:
            left.set()
