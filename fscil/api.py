"""The Python API. Everything runs in the calling process, with neither Prefect nor Ray."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fscil.cache import trim_cache
from fscil.config import load_experiment
from fscil.errors import BadInput
from fscil.live import history
from fscil.live.learning import Outcome, learn_batch, learn_pending
from fscil.live.status import Status, status
from fscil.serving.prediction import Prediction
from fscil.session.runner import run_here
from fscil.store.log import DEFAULT_STREAM, Log
from fscil.store.objects import Store

if TYPE_CHECKING:
    from fscil.serving.predictor import Predictor

__all__ = ["Outcome", "Prediction", "Status", "Stream", "create_stream", "open_stream"]

Place = str | os.PathLike[str]


class Stream:
    """Get one from `open_stream` or `create_stream`. Failures are raised as `FscilError`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._predictor: Predictor | None = None

    def status(self) -> Status:
        return status(self._log)

    def submit(self, source: Place, name: str | None = None) -> str:
        """Check a batch and queue it. Returns its name."""
        from fscil.live.submit import submit

        return submit(self._log, os.fspath(source), name).batch

    def learn(self, source: Place | None = None) -> list[Outcome]:
        """Queue `source`, if given, and learn all that is due. Raises `BadInput` if `source` itself is set aside."""
        batch = None if source is None else self.submit(source)
        outcomes = learn_pending(self._log, partial(learn_batch, self._log, runner=run_here))
        trim_cache()
        for outcome in outcomes:
            if outcome.batch == batch and outcome.state in ("rejected", "held"):
                raise BadInput(f"{batch} was set aside. {outcome.reason}")
        return outcomes

    def predict(self, *sources: Place, top_k: int = 1, version: int | None = None) -> Iterator[Prediction]:
        """Answer images, folders, archives or tables, a batch at a time. The model stays loaded for the next call."""
        from fscil.serving.predictor import Predictor

        loaded = self._predictor
        if loaded is None or (self._log.has(loaded.version + 1) if version is None else version != loaded.version):
            loaded = self._predictor = Predictor(self._log.store, self._log.at(version))
        return loaded.predict([os.fspath(source) for source in sources], top_k)

    def rollback(self, version: int) -> int:
        """Restore `version` as a new one, whose number is returned."""
        return history.rollback(self._log, version).version

    def accept(self, batch: str) -> None:
        """Let the next `learn` promote a batch that the gate holds."""
        history.accept(self._log, batch)

    def requeue(self, batch: str) -> None:
        history.requeue(self._log, batch)


def open_stream(store: Place, name: str = DEFAULT_STREAM) -> Stream:
    log = Log(Store(os.fspath(store)), name)
    log.head()
    return Stream(log)


def create_stream(
    config: Place, store: Place, name: str = DEFAULT_STREAM, overrides: Mapping[str, Any] | None = None
) -> Stream:
    """`config` is a bundled name or a YAML file, and `overrides` maps dotted keys to values."""
    log = Log(Store(os.fspath(store)), name)
    history.create(log, load_experiment(os.fspath(config), overrides))
    return Stream(log)
