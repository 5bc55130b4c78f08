"""One version of a stream, loaded and ready to answer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from fscil.engine import Engine
from fscil.engine.lookup import FeatureLookup
from fscil.errors import BadInput
from fscil.hashing import content_id
from fscil.imagery.decoding import Pixels, decode
from fscil.records import Commit
from fscil.serving.prediction import Candidate, Prediction
from fscil.session.state import restore
from fscil.sources.collection import read_item, reader_threads
from fscil.sources.items import Item
from fscil.sources.source import unlabelled_items
from fscil.sources.threads import threaded
from fscil.store.blobs import Blobs
from fscil.store.objects import Store


class Predictor:
    def __init__(self, store: Store, commit: Commit) -> None:
        self.version = commit.version
        self.model = commit.learned()
        config = commit.config
        self.engine = Engine(config.engine)
        self.method = restore(config, self.model, Blobs(store), self.engine.device)
        self.batch_size = self.engine.device.images_per_pass(config.backbone.size, training=False)

    def answer(self, paths: Sequence[str], pixels: Sequence[Pixels], top_k: int = 1) -> list[Prediction]:
        """Keeps no trace of the images."""
        return self._answer(paths, self._embed(pixels), top_k) if pixels else []

    def _embed(self, pixels: Sequence[Pixels]) -> Tensor:
        stacked, rows = np.stack(pixels), torch.arange(len(pixels))
        return torch.cat([self.engine.encode(encoder, stacked, rows) for encoder in self.method.encoders()], 1)

    @cached_property
    def _lookup(self) -> FeatureLookup:
        return FeatureLookup(self.method.encoders(), self.model.imagery, self.engine.device)

    @torch.no_grad()
    def _answer(self, paths: Sequence[str], features: Tensor, top_k: int) -> list[Prediction]:
        answer = self.method.answer(features.to(self.engine.device.where))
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
        lookup = self._lookup

        def load(item: Item) -> tuple[str, str, Tensor | Pixels] | None:
            """The path, the id, and the features if they are known, else the pixels."""
            try:
                id_ = content_id(data := read_item(item))
                known = lookup.find(id_)
                return item.path, id_, decode(data, self.model.imagery) if known is None else known
            except BadInput as error:
                faults.append(f"{item.path} {error}.")
                return None

        for batch in chunked(filter(None, threaded(load, items, threads)), self.batch_size):
            features = {id_: found for _, id_, found in batch if isinstance(found, Tensor)}
            if new := {id_: found for _, id_, found in batch if not isinstance(found, Tensor)}:
                vectors = self._embed(list(new.values())).cpu()
                lookup.keep(list(new), vectors)
                features.update(zip(new, vectors, strict=True))
            paths, ids, _ = zip(*batch, strict=True)
            yield from self._answer(paths, torch.stack([features[id_] for id_ in ids]), top_k)

    def predict(self, sources: Sequence[str], top_k: int = 1) -> Iterator[Prediction]:
        """Every readable image is answered; then any others are raised together as `BadInput`."""
        faults: list[str] = []
        with ExitStack() as stack:
            items = unlabelled_items(sources, stack, faults)
            yield from self.predict_items(items, top_k, faults, max(map(reader_threads, sources), default=1))
        if faults:
            raise BadInput.listing(faults)
