"""What runs in a Ray worker, and how its progress reaches the user's terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray.util.queue import Empty, Queue

from fscil import console
from fscil.records import Commit, Job


def session_on_worker(job: Job, threads: int, updates: Any = None) -> Commit | None:
    import torch

    from fscil.session.run import run_session

    torch.set_num_threads(threads)
    leads = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
    console.relay.set(updates.put_nowait if updates is not None and leads else None)
    return run_session(job)


@contextmanager
def watched() -> Iterator[Any]:
    """On a terminal, a queue whose updates are drawn as a bar; elsewhere None."""
    if not sys.stderr.isatty():
        yield None
        return
    updates, done = Queue(actor_options={"num_cpus": 0}), threading.Event()
    with console.bars() as display:
        task = display.add_task("starting workers", total=None)

        def draw() -> None:
            while not done.is_set():
                with suppress(Empty):
                    title, completed, total = updates.get(timeout=0.1)
                    display.update(task, description=title, completed=completed, total=total)

        drawer = threading.Thread(target=draw, daemon=True)
        drawer.start()
        try:
            yield updates
        finally:
            done.set()
            drawer.join(2)
