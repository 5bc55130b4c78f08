"""The settings that keep what fscil starts by itself on loopback and silent. They never touch a user's own services."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Set these before importing ray.
RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # a head not started by ray.init() posts once regardless
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray turns 127.0.0.1 into the outward address and listens there
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}

PREFECT = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_home() -> Iterator[dict[str, str]]:
    """The environment in which to start a Ray head.

    A head asks three clouds' metadata addresses what it runs on, and no setting stops it; a `ray_bootstrap_config.yaml`
    in its home does. So it gets a home of its own, with links to everything in the user's.
    """
    home = Path.home()
    with tempfile.TemporaryDirectory(prefix="fscil-home-") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in home.glob("*"):
            if entry.name != "ray_bootstrap_config.yaml":
                Path(folder, entry.name).symlink_to(entry)
        yield {"HOME": folder, "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache")}
