"""The commands that correct a live stream: class, withdraw, set, erase and prune."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from fscil.cli import options as o
from fscil.cli.output import emit, printable, spans, table
from fscil.console import counted
from fscil.errors import FscilError

if TYPE_CHECKING:
    from fscil.live.edits import Edit

Force = Annotated[bool, typer.Option("--force", help="Overrule the gate.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
ClassName = Annotated[str, typer.Argument(help="A class's name, as `fscil class list` shows it.")]


def list_classes(store: o.StoreUrl = o.DEFAULT_STORE, stream: o.StreamName = None, as_json: o.Json = False) -> None:
    """List the classes, with the numbers that they have in maps."""
    from fscil.live.edits import list_classes

    classes = [summary.model_dump() for summary in list_classes(o.open_log(store, stream))]
    rows = [summary | {"former_names": ", ".join(summary["former_names"])} for summary in classes]
    columns = {
        "number": "number",
        "name": "name",
        "images": "images",
        "held_out": "held out",
        "former_names": "formerly",
    }
    emit(classes, as_json, table(rows, columns) if rows else "The stream has no classes yet.")


def rename(
    old: ClassName,
    new: Annotated[str, typer.Argument(help="Its new name.")],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Rename a class. It keeps its number, and batches that use the old name still reach it."""
    from fscil.live.edits import Rename

    _edit(Rename(old=old, new=new), store, stream, local, force, as_json)


def merge(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The class that ends.")],
    into: Annotated[str, typer.Argument(help="The class that takes its images.")],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Move all images of one class into another, and later batches of that name too."""
    from fscil.live.edits import Merge

    _edit(Merge(source=source, into=into), store, stream, local, force, as_json)


def remove(
    name: ClassName,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Take a class out of the model and the metrics. A rollback brings it back."""
    from fscil.live.edits import Remove

    _edit(Remove(name=name), store, stream, local, force, as_json)


def withdraw(
    batch: o.Batch,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Take one batch out, and keep the later ones."""
    from fscil.live.edits import Withdraw

    _edit(Withdraw(batch=batch), store, stream, local, force, as_json)


def set_policy(
    assignments: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="Settings under live and engine.")],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Change a stream's policy or default runtime, as in: fscil set live.max_loss=5"""
    from fscil.config.loading import parse_overrides
    from fscil.live.edits import Set

    _edit(Set(changes=parse_overrides(assignments)), store, stream, local, force, as_json)


def erase(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="The images, or folders or archives of them.")
    ],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: o.Local = False,
    yes: Yes = False,
    force: Annotated[bool, typer.Option("--force", help="Has no effect: the gate never holds an erasure.")] = False,
    as_json: o.Json = False,
) -> None:
    """Remove images from every stream of the store for good, and bar their return."""
    from fscil.distributed.runner import RayRunner
    from fscil.live.erasing import Erasure
    from fscil.session.runner import run_here

    log = o.open_log(store, stream)
    erasure = Erasure(log, sources)
    _confirm(yes, f"Erase {counted(erasure.images, 'image')} for good?", _lost_versions(erasure.versions, "will lose"))
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        done = erasure.carry_out(run_here if local else RayRunner(log.store, stack))
    lines = [
        f"Erased {counted(done.images, 'image')}. The stream {log.stream} is at version {done.version}.",
        *done.notices,
        *_lost_versions(done.pruned, "lost"),
        "Not reached:",
        *(f"  {place}" for place in done.not_reached),
    ]
    emit(done.model_dump(), as_json, "\n".join(lines))


def prune(
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest versions keep their models.")],
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    yes: Yes = False,
    as_json: o.Json = False,
) -> None:
    """Delete the models of all but the newest versions. `set live.keep_versions=N` does so after every commit."""
    from fscil.live import pruning

    log = o.open_log(store, stream)
    if versions := pruning.prunable(log, keep):
        _confirm(yes, "Prune them for good?", _lost_versions({log.stream: versions}, "will lose"))
    done = pruning.prune(log, keep)
    text = f"Pruned {counted(len(done.pruned), 'version')}, and freed {done.freed_bytes / 1e6:.1f} MB."
    emit(done.model_dump(), as_json, text)


def _edit(edit: "Edit", store: str, stream: str | None, local: bool, force: bool, as_json: bool) -> None:
    from fscil.flows.server import prefect_api
    from fscil.live.edits import apply_edit, runs_session
    from fscil.session.runner import run_here

    log = o.open_log(store, stream)
    with redirect_stdout(sys.stderr):
        if local or not runs_session(log, edit):
            done = apply_edit(log, edit, run_here, force)
        else:
            with prefect_api() as ready:
                from fscil.flows.edit import edit_flow

                ready()
                done = edit_flow(log.store.url, edit, log.stream, force)
    emit(done.model_dump(mode="json"), as_json, f"Version {done.version} is served: {done.kind} {done.detail}.")


def _lost_versions(versions: dict[str, list[int]], verb: str) -> list[str]:
    return [f"The stream {name} {verb} the models of versions {spans(lost)}." for name, lost in versions.items()]


def _confirm(yes: bool, question: str, consequences: Sequence[str]) -> None:
    """The answer may come through a pipe. With none, nothing is done."""
    if yes:
        return
    print(printable("\n".join([*consequences, f"{question} [y/N] "])), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FscilError("Nothing changed. This cannot be undone: answer y, or pass --yes.")
