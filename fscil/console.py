"""Messages and progress bars, all on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("fscil")

Advance = Callable[[int], None]

# A worker has no terminal. It sets this to a function that sends (title, done, total) to the process that has one.
relay: ContextVar[Callable[[tuple[str, int, int | None]], None] | None] = ContextVar("relay", default=None)


def counted(count: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_messages() -> None:
    """Print fscil's log messages. Programs call this; users of the library configure logging themselves."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler(sys.stderr))
        log.setLevel(logging.INFO)
        log.propagate = False


def bars() -> Any:
    """A Rich progress display that disappears when it is closed."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Advance]:
    """Yield a function that advances a progress bar by a count. `total` is None if it is unknown.

    If `relay` is set, updates go there, at most four times a second. Otherwise the bar is drawn only on a terminal.
    """
    if total == 0:
        yield lambda _: None
    elif send := relay.get():
        done, sent = 0, 0.0

        def advance(count: int) -> None:
            nonlocal done, sent
            done += count
            if time.monotonic() - sent > 0.25:
                sent = time.monotonic()
                send((title, done, total))

        yield advance
    elif sys.stderr.isatty():
        with bars() as display:
            task = display.add_task(title, total=total)
            yield lambda count: display.advance(task, count)
    else:
        yield lambda _: None
