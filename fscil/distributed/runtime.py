"""Join the cluster at `RAY_ADDRESS`, or start one on loopback that ends with this process."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from fscil import switches
from fscil.cache import cache_root
from fscil.errors import FscilError, Outage
from fscil.store.objects import Store

# Names of environment variables.
OWN_CLUSTER = "FSCIL_OWN_RAY"  # the cluster's scratch folder; set only if fscil started the cluster
RENDEZVOUS = "FSCIL_RENDEZVOUS"  # a folder that every node sees, through which training ranks find each other

_OBJECT_STORE_BYTES = 256 << 20  # only small records and batches of images to predict pass through it
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False, "namespace": "fscil"}


@contextmanager
def connected(store: Store) -> Iterator[dict[str, str]]:
    """Connect to Ray for the duration of the block, starting a private cluster unless `RAY_ADDRESS` is set.

    Yields the environment variables with which another process on this machine joins the same cluster.
    """
    address = os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        if not address:
            # Ray puts its Unix sockets in this folder, and their paths must be short.
            scratch = stack.enter_context(tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True))
            own = {
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                OWN_CLUSTER: scratch,
                RENDEZVOUS: scratch,
            }
            stack.enter_context(switches.environment({**switches.RAY, **own, "FSCIL_CACHE": str(cache_root())}))

        with keeping_signal_handlers():
            address = _join(address, stack) if address else _start(stack)
        if not os.environ.get(OWN_CLUSTER):
            from fscil.distributed.cluster import check_nodes

            check_nodes(store)
        yield {"RAY_ADDRESS": address}


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Restore the SIGINT and SIGTERM handlers on exit, because Ray installs its own and never removes them."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _start(stack: ExitStack) -> str:
    """Start a one-node cluster that stops when `stack` closes, and return its address."""
    import ray

    home = stack.enter_context(switches.ray_home())
    stack.callback(_stop, set(psutil.Process().children(recursive=True)))
    with switches.environment(home):
        context = ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            _temp_dir=os.environ[OWN_CLUSTER],
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            **_QUIET,
        )
    return str(context.address_info["gcs_address"])


def _stop(others: set[psutil.Process]) -> None:
    """Shut Ray down, and kill this process's descendants except `others`, which were running before Ray started.

    Ray's agents and busy workers would otherwise outlive the shutdown by up to a minute.
    """
    import ray

    started = set(psutil.Process().children(recursive=True)) - others
    ray.shutdown()
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _join(address: str, stack: ExitStack) -> str:
    import ray

    if "://" in address:
        raise FscilError(f"RAY_ADDRESS is {address}. Run fscil on a node of the cluster, with HOST:PORT or auto.")
    try:
        if address != "auto":  # test the port first, because Ray would keep retrying for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address=address, **_QUIET)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise Outage(
            f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}. Start it, or unset that."
        ) from error
    stack.callback(ray.shutdown)
    return address
