"""predict, export and serve."""

import csv
import importlib.util
import os
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from fscil.cli import options as o
from fscil.cli.output import emit
from fscil.errors import FscilError

if TYPE_CHECKING:
    from fscil.serving.prediction import Prediction


def predict(
    sources: Annotated[list[str], typer.Argument(help="Images, folders, archives, CSV or Parquet files, or URLs.")],
    version: o.Version = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many classes to give for each image.")] = 1,
    unknown: Annotated[bool, typer.Option("--unknown", help="Add the column that flags unknown classes.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write here instead of printing.")] = None,
    tile: Annotated[int | None, typer.Option(min=8, help="Map one GeoTIFF scene in tiles of this many pixels.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Spread the work with Ray Data.")] = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    local: Annotated[bool, typer.Option("--local", help="Run in this process, as is the default.")] = False,
    as_json: o.Json = False,
) -> None:
    """Print path, label and confidence for each image, or write a class map of a scene."""
    from fscil.sources.files import Location

    o.require_one_worker(local, workers)
    log = o.open_log(store, stream)
    commit = log.at(version)
    commit.learned()
    for source in sources:
        Location(source).single_file()  # a wrong path is refused before the model loads
    if tile and (output is None or len(sources) > 1 or workers):
        raise FscilError("--tile maps one scene in this process, into --output MAP.tif or MAP.geojson.")
    if output and output.exists() and any(os.path.exists(source) and output.samefile(source) for source in sources):
        raise FscilError(f"--output {output} is also a source, and would be overwritten.")
    if tile and output:
        from fscil.serving.predictor import Predictor
        from fscil.serving.scenes import map_scene

        cells = map_scene(Predictor(log.store, commit), sources[0], tile, output)
        emit(
            {"output": str(output), "cells": cells, "version": commit.version},
            as_json,
            f"Wrote {cells} cells to {output}.",
        )
        return
    with ExitStack() as stack:
        file = stack.enter_context(output.open("w", encoding="utf-8", newline="")) if output else sys.stdout
        stack.enter_context(redirect_stdout(sys.stderr))
        if workers and not local:
            from fscil.distributed.runtime import connected

            _require("pandas", "serve")
            stack.enter_context(connected(log.store))
            from fscil.distributed.predict import predict_on_cluster

            predictions = predict_on_cluster(log, commit.version, sources, top_k, workers)
        else:
            from fscil.serving.predictor import Predictor

            predictions = Predictor(log.store, commit).predict(sources, top_k)
        if as_json:
            _write_json(predictions, file)
        else:
            _write_csv(predictions, min(top_k, len(commit.learned().classes)), unknown, file)


def export(
    output: Annotated[Path, typer.Option("--output", "--out", "-o", help="The file to write.")] = Path("model.onnx"),
    version: o.Version = None,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
    as_json: o.Json = False,
) -> None:
    """Write a version as ONNX, with its preprocessing and class names."""
    log = o.open_log(store, stream)
    log.at(version).learned()
    _require("onnxscript", "export")
    from fscil.serving.export import export

    done = export(log, version, output)
    emit(
        done,
        as_json,
        f"Wrote version {done['version']} to {output}; onnxruntime agrees within {done['max_difference']:.1g}.",
    )


def serve(
    host: Annotated[str, typer.Option(help="Any other than loopback needs a token in FSCIL_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    max_megabytes: Annotated[float, typer.Option(min=0.001, help="The largest image to accept.")] = 32,
    replicas: Annotated[int, typer.Option(min=1)] = 1,
    gpus: Annotated[float, typer.Option(min=0, max=1, help="The share of a GPU for each replica.")] = 0,
    store: o.StoreUrl = o.DEFAULT_STORE,
    stream: o.StreamName = None,
) -> None:
    """Answer POST /predict with the stream's newest version, following promotions and rollbacks."""
    from fscil.distributed.runtime import connected

    log, token = o.open_log(store, stream), os.environ.pop("FSCIL_TOKEN", None)  # so that no worker inherits it
    log.head().learned()
    if not token and host not in ("127.0.0.1", "localhost", "::1"):
        raise FscilError(f"Serving on {host} needs a token. Set FSCIL_TOKEN to a long random string.")
    _require("aiohttp_cors", "serve")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise FscilError(f"Port {port} is in use. Choose another with --port.") from error
    with suppress(KeyboardInterrupt), connected(log.store):
        from fscil.distributed.serving import Endpoint, hash_token, serving

        secret = hash_token(token) if token else None
        endpoint = Endpoint(
            store=log.store.url, stream=log.stream, max_bytes=int(max_megabytes * 1e6), token_hash=secret
        )
        with serving(endpoint, host, port, replicas, gpus):
            emit(None, False, f"Serving {log.stream}. Try: curl --data-binary @IMAGE http://{host}:{port}/predict")
            threading.Event().wait()


def _require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise FscilError(f"This needs fscil's {extra!r} extra. Install it, as in: pip install '.[{extra}]'")


def _write_json(predictions: Iterable["Prediction"], file: IO[str]) -> None:
    file.write("[")
    try:
        for index, prediction in enumerate(predictions):
            file.write((",\n" if index else "\n") + prediction.model_dump_json())
    finally:
        file.write("\n]\n")


def _write_csv(predictions: Iterable["Prediction"], top_k: int, unknown: bool, file: IO[str]) -> None:
    from fscil.text import csv_cell

    writer = csv.writer(file, lineterminator="\n")
    runners_up = [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    writer.writerow(["path", "label", "confidence", *runners_up, *["unknown"] * unknown])
    for prediction in predictions:
        top = [cell for entry in prediction.top for cell in (csv_cell(entry.label), f"{entry.confidence:.4f}")]
        writer.writerow([csv_cell(prediction.path), *top, *[str(prediction.unknown).lower()] * unknown])
