"""Send each session to the part of Ray that suits it."""

from contextlib import ExitStack

from fscil.distributed.runtime import connected
from fscil.records import Commit, Job
from fscil.store.objects import Store


class RayRunner:
    """A `Runner` that starts or joins Ray only when first needed, and leaves it when `stack` closes.

    `warm` sends incremental sessions to a worker that outlives this process.
    """

    def __init__(self, store: Store, stack: ExitStack, workers: int | None = None, warm: bool = False) -> None:
        self._store, self._stack, self._workers, self._warm = store, stack, workers, warm
        self._connected = False

    def connect(self) -> None:
        if not self._connected:
            self._stack.enter_context(connected(self._store))
            self._connected = True
            from fscil.distributed.cluster import Capacity

            Capacity.now().workers(self._workers)

    def __call__(self, job: Job) -> Commit:
        self.connect()
        from fscil.distributed import tasks

        if self._warm and not job.is_base:
            return tasks.run_warm(job)
        tasks.release_warm_worker()
        if not job.is_base:
            return tasks.run_task(job)
        from fscil.distributed.train import train_base

        return train_base(job, self._workers)
