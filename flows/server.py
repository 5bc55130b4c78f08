"""A Prefect server on loopback that lives exactly as long as the process that starts it.

Run as a module, this is the server. Importing it does not import Prefect, which reads its settings on import.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from fscil import switches
from fscil.errors import FscilError, Outage
from fscil.urls import redact

_START_SECONDS = 180
_SERVER = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "20",
    # Runs scheduled far ahead would all be started, late, after a long stop.
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT1M",
}
_CLIENT = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}  # fscil reports failures itself, without tracebacks


@contextmanager
def prefect_api(port: int | None = None) -> Iterator[Callable[[], str]]:
    """Use the server at `PREFECT_API_URL`, or start one for the duration of the block.

    Yields a function that waits until the server answers and returns its URL, so the caller can work while it starts.
    With `port`, the server has a UI and a scheduler, and uses the user's Prefect database. Without, it has a free port
    and a temporary database, for one command.
    """
    with ExitStack() as stack:
        stack.enter_context(switches.environment(_CLIENT))
        if configured := os.environ.get("PREFECT_API_URL"):
            yield lambda: _reach(configured)
            return
        lasting = port is not None
        port = _claim(port or 0)
        url = f"http://127.0.0.1:{port}/api"
        settings = {**switches.PREFECT, **_SERVER, "PREFECT_API_URL": url}
        if not lasting:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="fscil-prefect-", ignore_cleanup_errors=True))
            settings |= {"PREFECT_HOME": home, "PREFECT_SERVER_UI_ENABLED": "false"}
        stack.enter_context(switches.environment(settings))
        output = stack.enter_context(tempfile.TemporaryFile())
        command = [sys.executable, "-P", "-m", __name__, str(port), "lasting" if lasting else "brief"]
        # A new process session keeps Ctrl-C from reaching the server, so it can still record that the flow stopped.
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True)
        stack.callback(server.wait)  # callbacks run in reverse: flush, kill, wait
        stack.callback(server.kill)
        stack.callback(_flush)
        yield lambda: _await(server, url, output)


def _flush() -> None:
    """Send the logs and events that Prefect has queued, while the server is still up.

    Otherwise Prefect would spend minutes at exit trying to send them to a server that has stopped.
    """
    if "prefect" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        for worker in (APILogWorker, EventsWorker):
            worker.drain_all(timeout=5, at_exit=False)


def _claim(port: int) -> int:
    """Check that `port` is free and return it. For 0, return any free port."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise FscilError(
            f"Port {port} is in use. Choose another with --port, or set PREFECT_API_URL if that is a Prefect server."
        ) from error


def _await(server: subprocess.Popen[bytes], url: str, output: IO[bytes]) -> str:
    """Wait until the new server answers at `url`. If it never does, raise `Outage` with the end of its output."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(f"{url}/health", timeout=5).close()
            return url
        except OSError:
            time.sleep(0.1)
    output.seek(0)
    raise Outage(f"The Prefect server did not start:\n{output.read()[-1000:].decode(errors='replace')}")


def _reach(url: str) -> str:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise Outage(
                redact(f"No Prefect server answers at PREFECT_API_URL={url} ({error}). Start it, or unset that.")
            )
    return url


def _serve(port: int, lasting: bool) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)  # stdin is a pipe from the parent, so this returns when the parent ends, even by SIGKILL
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.run(create_app(final=True, webserver_only=not lasting), host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "lasting")
