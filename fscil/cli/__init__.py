"""The command line. Each command imports what it needs when it runs, so that the light ones start at once."""

import atexit
import gc
import io
import os
import signal
import sys

import typer

from fscil.cli import edits, experiments, inference, live, upkeep
from fscil.console import show_messages
from fscil.errors import FscilError

app = typer.Typer(
    help="Train an image classifier once, then teach it new classes from a few images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, credentials among them
    rich_markup_mode=None,
)
for command in (
    *(experiments.demo, experiments.run, experiments.sweep, experiments.report),
    *(live.init, live.submit, live.learn, live.up, live.status, live.rollback, live.accept, live.requeue),
    *(edits.withdraw, edits.erase, edits.prune),
    *(inference.predict, inference.export, inference.serve),
    *(upkeep.verify, upkeep.gc),
):
    app.command()(command)
app.command("set")(edits.set_policy)

classes = typer.Typer(help="List, rename, merge and remove classes.", no_args_is_help=True, rich_markup_mode=None)
classes.command("list")(edits.list_classes)
for edit in (edits.rename, edits.merge, edits.remove):
    classes.command()(edit)
app.add_typer(classes, name="class")


def main() -> None:
    show_messages()
    # torch and timm make a million lasting objects. Looking them over for cycles would take 0.4 s as they are
    # imported, and 0.7 s at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # class names come in any script, whatever the locale
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app(prog_name="fscil")
    except (FscilError, OSError) as error:
        if os.environ.get("FSCIL_DEBUG"):
            raise
        from fscil.urls import redact

        sys.exit(f"Error: {redact(str(error))}")
