"""Predict across the cluster with Ray Data. This process reads the files; the workers decode and answer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import pyarrow as pa
import ray
from more_itertools import chunked

from fscil.distributed.cluster import Capacity
from fscil.distributed.tasks import release_warm_worker
from fscil.errors import BadInput
from fscil.serving.prediction import Prediction
from fscil.sources.collection import read_item, reader_threads
from fscil.sources.items import Item
from fscil.sources.source import unlabelled_items
from fscil.sources.threads import threaded
from fscil.store.log import Log
from fscil.store.objects import Store

_BLOCK_IMAGES = 128
_BLOCKS_PER_WORKER = 8  # read ahead at a time, which bounds the memory


def predict_on_cluster(log: Log, version: int, sources: Sequence[str], top_k: int, wanted: int) -> Iterator[Prediction]:
    capacity = Capacity.now()
    workers = capacity.workers(wanted)
    release_warm_worker()
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    answer = partial(_answer, (log.store.url, log.stream, version, capacity.threads(workers)), top_k)
    faults: list[str] = []

    def load(item: Item) -> dict[str, Any] | None:
        try:
            return {"path": item.path, "data": read_item(item)}
        except BadInput as error:
            faults.append(f"{item.path} {error}.")
            return None

    with ExitStack() as stack:
        files = threaded(load, unlabelled_items(sources, stack, faults), max(map(reader_threads, sources)))
        blocks = map(pa.Table.from_pylist, chunked(filter(None, files), _BLOCK_IMAGES))
        for group in chunked(blocks, workers * _BLOCKS_PER_WORKER):
            # Tasks rather than actors: their processes, with the model loaded, last from one group to the next.
            answers = ray.data.from_arrow(group).map_batches(
                answer,
                batch_size=_BLOCK_IMAGES,
                batch_format="pyarrow",
                compute=ray.data.TaskPoolStrategy(size=workers),
                num_gpus=min(1, capacity.gpus),
                max_calls=0,
            )
            for row in answers.iter_rows():
                faults += json.loads(row["faults"])
                yield from map(Prediction.model_validate, json.loads(row["predictions"]))
    if faults:
        raise BadInput.listing(faults)


def _answer(model: tuple[str, str, int, int], top_k: int, block: pa.Table) -> pa.Table:
    faults: list[str] = []
    items = (Item(row["path"], partial(bytes, row["data"])) for row in block.to_pylist())
    predictions = [found.model_dump() for found in _predictor(*model).predict_items(items, top_k, faults, model[-1])]
    return pa.table({"predictions": [json.dumps(predictions)], "faults": [json.dumps(faults)]})


@cache
def _predictor(store: str, stream: str, version: int, threads: int) -> Any:
    import torch

    from fscil.serving.predictor import Predictor

    torch.set_num_threads(threads)
    log = Log(Store(store), stream)
    return Predictor(log.store, log.read(version))
