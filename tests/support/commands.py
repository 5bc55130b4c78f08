"""Run the command line, in this process or as its own."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from unittest import mock

import psutil

BIN = Path(sys.executable).parent


def invoke(*arguments):
    """The exit status or error message, and standard output."""
    from fscil.cli import main

    output, handler = io.StringIO(), signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.object(sys, "argv", ["fscil", *map(str, arguments)]), contextlib.redirect_stdout(output):
            main()
    except SystemExit as stop:
        return stop.code, output.getvalue()
    finally:
        signal.signal(signal.SIGTERM, handler)


def fscil(*arguments):
    status, output = invoke(*arguments, "--json")
    assert not status, status
    return json.loads(output)


def refusal(*arguments):
    status, _ = invoke(*arguments)
    assert isinstance(status, str), f"expected a message, got status {status}"
    return status


def sets(values):
    return [f"--set={key}={json.dumps(value)}" for key, value in values.items()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


class Program:
    """A process, and through a mark in their environment everything that it starts."""

    def __init__(self, *arguments, env=None, wrapper=()):
        self._mark = uuid.uuid4().hex
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*wrapper, str(BIN / arguments[0]), *map(str, arguments[1:])],
            env={**os.environ, **(env or {}), "FSCIL_TEST_MARK": self._mark, "SPT_NOENV": "1"},
            stdin=subprocess.PIPE,
            stdout=self._out,
            stderr=self._err,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
        self.kill()

    @property
    def out(self):
        return os.pread(self._out.fileno(), 1 << 26, 0).decode()

    @property
    def err(self):
        return os.pread(self._err.fileno(), 1 << 26, 0).decode()

    def says(self, text):
        wait_for(lambda: text in self.out + self.err or self.process.poll() is not None, 240)
        assert text in self.out + self.err, self.err
        return self

    def succeeds(self):
        assert self.process.wait(400) == 0, self.out + self.err
        return self

    def json(self):
        return json.loads(self.succeeds().out)

    def family(self, title=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("FSCIL_TEST_MARK") == self._mark and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does

    def kill(self, title=""):
        victims = self.family(title)
        for process in victims:
            with contextlib.suppress(psutil.Error):
                process.kill()
        return len(victims)
