"""Environment variables that keep the Ray and Prefect services that fscil starts on loopback, without telemetry.

They are never applied to services that the user runs.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Set these before importing ray.
RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # a head not started by ray.init() still reports once
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray listens on the outward address instead of 127.0.0.1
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
    """Set environment variables for the duration of the block, and then restore their earlier values."""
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
    """Yield the environment variables with which to start a Ray head node.

    A head queries three clouds' metadata addresses to find out where it runs. No setting stops that, but a
    `ray_bootstrap_config.yaml` in its home folder does. So the head gets a temporary home with that file, and with
    links to everything in the user's home.
    """
    home = Path.home()
    with tempfile.TemporaryDirectory(prefix="fscil-home-") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in home.glob("*"):
            if entry.name != "ray_bootstrap_config.yaml":
                Path(folder, entry.name).symlink_to(entry)
        yield {"HOME": folder, "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache")}
