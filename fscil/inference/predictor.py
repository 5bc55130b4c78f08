"""One version of a stream, loaded and ready to answer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import torch

from fscil.data.collection import read_item, reader_threads
from fscil.data.imagery import Pixels, decode
from fscil.data.items import Item
from fscil.data.sources import unlabelled_items
from fscil.data.threads import chunks, threaded
from fscil.engine import Engine
from fscil.errors import BadInput
from fscil.inference.prediction import Candidate, Prediction
from fscil.records import Commit
from fscil.session.state import restore
from fscil.store.blobs import Blobs
from fscil.store.objects import Store


class Predictor:
    def __init__(self, store: Store, commit: Commit) -> None:
        self.version = commit.version
        self.model = commit.learned()
        self.engine = Engine(commit.config.engine)
        self.method = restore(commit.config, self.model, Blobs(store), self.engine.device)
        self.batch_size = self.engine.device.images_per_pass(commit.config.backbone.size, training=False)

    @torch.no_grad()
    def answer(self, paths: Sequence[str], pixels: Sequence[Pixels], top_k: int = 1) -> list[Prediction]:
        if not pixels:
            return []
        stacked, rows = np.stack(pixels), torch.arange(len(pixels))
        features = torch.cat([self.engine.encode(encoder, stacked, rows) for encoder in self.method.encoders()], 1)
        answer = self.method.answer(features)
        best = answer.probabilities.topk(min(top_k, len(self.model.classes)))
        predictions = []
        for path, values, indices, familiarity in zip(
            paths, best.values.tolist(), best.indices.tolist(), answer.familiarity.tolist(), strict=True
        ):
            top = [
                Candidate(label=self.model.classes[i], confidence=round(p, 6))
                for p, i in zip(values, indices, strict=True)
            ]
            predictions.append(
                Prediction(path=path, **top[0].model_dump(), unknown=familiarity < 0, version=self.version, top=top)
            )
        return predictions

    def predict_items(self, items: Iterable[Item], top_k: int, faults: list[str], threads: int) -> Iterator[Prediction]:
        """Holds one batch at a time. Unreadable images are named in `faults`."""

        def load(item: Item) -> tuple[str, Pixels] | None:
            try:
                return item.path, decode(read_item(item), self.model.imagery)
            except BadInput as error:
                faults.append(f"{item.path} {error}.")
                return None

        for batch in chunks(filter(None, threaded(load, items, threads)), self.batch_size):
            yield from self.answer([path for path, _ in batch], [pixels for _, pixels in batch], top_k)

    def predict(self, sources: Sequence[str], top_k: int = 1) -> Iterator[Prediction]:
        """Every readable image is answered; then any others are raised together as `BadInput`."""
        faults: list[str] = []
        with ExitStack() as stack:
            items = unlabelled_items(sources, stack, faults)
            yield from self.predict_items(items, top_k, faults, max(map(reader_threads, sources), default=1))
        if faults:
            raise BadInput.listing(faults)
