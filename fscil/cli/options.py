"""Options that several commands share, and what they open."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fscil.store.log import Log

DEFAULT_STORE = "./fscil-store"

StoreUrl = Annotated[str, typer.Option("--store", envvar="FSCIL_STORE", help="A folder or an s3:// URL.")]
StreamName = Annotated[str | None, typer.Option("--stream", help="By default `default`, or the store's only stream.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Local = Annotated[bool, typer.Option("--local", help="Run in this process, without Prefect or Ray.")]
Config = Annotated[str, typer.Argument(help="A bundled name or a YAML file.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")]
Data = Annotated[str | None, typer.Option("--data", help="A folder, archive, CSV or Parquet file, or its URL.")]
Workers = Annotated[int | None, typer.Option("--workers", min=1, help="For the base session. Default: every GPU.")]
Version = Annotated[int | None, typer.Option("--version", min=0, help="By default the newest.")]
Batch = Annotated[str, typer.Argument(help="A batch's name, as `fscil status` shows it.")]


def open_log(store: str, stream: str | None) -> "Log":
    from fscil.store.log import choose_log
    from fscil.store.objects import Store

    return choose_log(Store(store), stream)


def require_one_worker(local: bool, workers: int | None) -> None:
    if local and (workers or 1) > 1:
        raise typer.BadParameter("--local runs in one process. Drop --local or --workers.")
