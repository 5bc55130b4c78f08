"""What the cluster has, and whether it can run a session at all. Ray would wait for ever for what it lacks."""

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
    gpus: int
    cpus: tuple[int, ...]
    has_cuda: bool

    @classmethod
    def now(cls) -> Self:
        resources = ray.cluster_resources()
        cpus = tuple(count for node in _nodes() if (count := int(node["Resources"].get("CPU", 0))))
        if not cpus:
            raise FscilError("The Ray cluster has no node with a CPU to work on. Add a worker node.")
        # Ray names the model of each GPU that it finds; one that was only declared has none.
        return cls(int(resources.get("GPU", 0)), cpus, any(name.startswith("accelerator_type:") for name in resources))

    def workers(self, wanted: int | None) -> int:
        """By default, one per GPU."""
        most, kind = (self.gpus, "GPUs") if self.gpus else (sum(self.cpus), "CPUs and no GPU")
        if wanted and wanted > most:
            raise FscilError(f"--workers {wanted} is more than the cluster has: {most} {kind}. Ask for at most {most}.")
        return wanted or self.gpus or 1

    def threads(self, processes: int) -> int:
        """For each of that many processes spread over the nodes. Ray would give each one thread."""
        shared = min(self.cpus) // math.ceil(processes / len(self.cpus))
        return int(os.environ.get("OMP_NUM_THREADS") or max(1, shared))


def check_nodes(store: Store) -> None:
    nodes = _nodes()
    if len(nodes) > 1 and store.local and os.environ.get("FSCIL_STORE_IS_SHARED") != "1":
        raise FscilError(
            f"The store {store.url} is a local folder, but the cluster has {len(nodes)} nodes. Use an s3:// store, or "
            "set FSCIL_STORE_IS_SHARED=1 if every node mounts that folder."
        )

    def version() -> str:  # a local function travels by value, so it runs where fscil is missing too
        try:
            return str(__import__("fscil.version").version.VERSION)
        except ImportError:
            return "none"

    probe = ray.remote(num_cpus=0)(version)
    asked = {
        node["NodeManagerAddress"] + "/" + node["NodeID"][:8]: probe.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote()
        for node in nodes
    }
    for node, answer in asked.items():
        if (found := ray.get(answer)) != VERSION:
            raise FscilError(
                f"The node {node} has fscil {found}, but this is {VERSION}. Install the same on all nodes."
            )


@contextmanager
def run_storage(store: Store) -> Iterator[dict[str, Any]]:
    """`RunConfig` arguments for Ray's own bookkeeping, which nothing reads back. Under a name used before, Ray would
    return the old result."""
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
