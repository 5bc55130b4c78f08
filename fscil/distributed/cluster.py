"""Find out what a Ray cluster offers, and check that it can run a session.

The checks come first because Ray waits for ever for resources that the cluster does not have.
"""

import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import pyarrow.fs
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil.errors import FscilError
from fscil.store.objects import Store
from fscil.version import VERSION


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class Capacity:
    """The resources of the cluster's live nodes, whether busy or free.

    `gpus` is the total, and `cpus` has the count of each node that has any. `has_cuda` is false if Ray detected no real
    GPU, even if some were declared to it.
    """

    gpus: int
    cpus: tuple[int, ...]
    has_cuda: bool

    @classmethod
    def now(cls) -> Self:
        resources = ray.cluster_resources()
        cpus = tuple(count for node in _nodes() if (count := int(node["Resources"].get("CPU", 0))))
        if not cpus:
            raise FscilError("The Ray cluster has no node with a CPU to work on. Add a worker node.")
        # Ray adds an accelerator_type resource for a GPU that it detects, but not for one that was only declared.
        has_cuda = any(name.startswith("accelerator_type:") for name in resources)
        return cls(int(resources.get("GPU", 0)), cpus, has_cuda)

    def workers(self, wanted: int | None) -> int:
        """The number of training workers: `wanted` if the cluster can hold them, by default one per GPU or else 1."""
        most, kind = (self.gpus, "GPUs") if self.gpus else (sum(self.cpus), "CPUs and no GPU")
        if wanted and wanted > most:
            raise FscilError(f"--workers {wanted} is more than the cluster has: {most} {kind}. Ask for at most {most}.")
        return wanted or self.gpus or 1

    def threads(self, processes: int) -> int:
        """The threads for each of `processes` processes that are spread evenly over the nodes.

        Ray would give each only one. `OMP_NUM_THREADS` takes precedence if it is set.
        """
        per_node = math.ceil(processes / len(self.cpus))
        shared = min(self.cpus) // per_node
        return int(os.environ.get("OMP_NUM_THREADS") or max(1, shared))


def check_nodes(store: Store) -> None:
    """Refuse a local store that several nodes may not share, and any node with another version of fscil."""
    nodes = _nodes()
    if len(nodes) > 1 and store.local and os.environ.get("FSCIL_STORE_IS_SHARED") != "1":
        raise FscilError(
            f"The store {store.url} is a local folder, but the cluster has {len(nodes)} nodes. Use an s3:// store, or "
            "set FSCIL_STORE_IS_SHARED=1 if every node mounts that folder."
        )

    # Ray sends a nested function's code instead of its import path, so this also runs on a node without fscil.
    def version() -> str:
        try:
            return str(__import__("fscil.version").version.VERSION)
        except ImportError:
            return "none"

    probe = ray.remote(num_cpus=0)(version)
    answers = {}
    for node in nodes:
        name = f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}"
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        answers[name] = probe.options(scheduling_strategy=on_node).remote()
    for name, answer in answers.items():
        if (found := ray.get(answer)) != VERSION:
            raise FscilError(
                f"The node {name} has fscil {found}, but this is {VERSION}. Install the same on all nodes."
            )


@contextmanager
def run_storage(store: Store) -> Iterator[dict[str, Any]]:
    """Yield `RunConfig` arguments for a folder in the store that holds Ray's own run files, deleted on exit.

    fscil never reads those files. The name is always new, because under an earlier name Ray would return the earlier
    result.
    """
    name = uuid.uuid4().hex
    # A filesystem object rather than an s3:// URI, for which Arrow would ask AWS's metadata address for the region.
    filesystem = (
        pyarrow.fs.LocalFileSystem() if store.local else pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(store.fs))
    )
    try:
        yield {"name": name, "storage_path": store.path("ray"), "storage_filesystem": filesystem}
    finally:
        with suppress(Exception):
            store.fs.rm(store.path(f"ray/{name}"), recursive=True)
