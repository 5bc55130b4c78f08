"""verify and gc."""

from typing import Annotated

import typer

from fscil.cli import options as o
from fscil.cli.output import emit
from fscil.errors import Corrupt


def verify(
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: Annotated[str | None, typer.Option(help="By default every stream.")] = None,
    as_json: o.Json = False,
) -> None:
    """Check every commit and every blob that one needs."""
    from fscil.store.objects import Store
    from fscil.store.verify import verify

    found = verify(Store(store), [stream] if stream else [])
    emit(
        found.model_dump(),
        as_json,
        f"Checked {found.commits} commits and {found.blobs} blobs{': all sound' * found.ok}.",
    )
    if not found.ok:
        raise Corrupt("\n  ".join(["Restore these from a backup:", *found.problems]))


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    abandoned_after: Annotated[float, typer.Option(min=0, help="Hours until unfinished work counts as dead.")] = 168,
    store: o.StoreUrl = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Delete the blobs that no version, sweep or running session needs."""
    from fscil.cache import trim_cache
    from fscil.store.gc import collect
    from fscil.store.objects import Store

    done = collect(Store(store), abandoned_after, dry_run)
    trim_cache()
    verb = "Would remove" if dry_run else "Removed"
    emit(
        done.model_dump(),
        as_json,
        f"{verb} {done.removed} objects, {done.freed_bytes / 1e6:.1f} MB; {done.kept} blobs stay.",
    )
