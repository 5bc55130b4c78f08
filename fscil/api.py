"""The Python API. Everything runs in the calling process, with neither Prefect nor Ray."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fscil.config import load_experiment
from fscil.errors import BadInput
from fscil.live import edits, history, pruning
from fscil.live.edits import ClassSummary, Edited, Erased
from fscil.live.learning import Outcome, learn_batch, learn_pending
from fscil.live.pruning import Pruning
from fscil.live.status import Status, status
from fscil.serving.prediction import Prediction
from fscil.session.runner import run_here
from fscil.store.log import DEFAULT_STREAM, Log
from fscil.store.objects import Store

if TYPE_CHECKING:
    from fscil.serving.predictor import Predictor

__all__ = [
    "ClassSummary",
    "Edited",
    "Erased",
    "Outcome",
    "Prediction",
    "Pruning",
    "Status",
    "Stream",
    "create_stream",
    "open_stream",
]

Place = str | os.PathLike[str]


class Stream:
    """Get one from `open_stream` or `create_stream`. Failures are raised as `FscilError`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._predictor: Predictor | None = None

    def status(self) -> Status:
        """The served version with its classes and metrics, the history, and the batches that wait or were set aside."""
        return status(self._log)

    def submit(self, source: Place, name: str | None = None) -> str:
        """Check a batch and queue it. Known images under another label are corrections. Returns the batch's name."""
        from fscil.live.submit import submit

        return submit(self._log, os.fspath(source), name).batch

    def learn(self, source: Place | None = None) -> list[Outcome]:
        """Queue `source`, if given, and learn all that is due. Raises `BadInput` if `source` itself is set aside."""
        batch = None if source is None else self.submit(source)
        outcomes = learn_pending(self._log, partial(learn_batch, self._log, runner=run_here))
        for outcome in outcomes:
            if outcome.batch == batch and outcome.state in ("rejected", "held"):
                raise BadInput(f"{batch} was set aside. {outcome.reason}")
        return outcomes

    def predict(self, *sources: Place, top_k: int = 1, version: int | None = None) -> Iterator[Prediction]:
        """Answer images, folders, archives or tables, a batch at a time. The model stays loaded for the next call."""
        from fscil.serving.predictor import Predictor

        loaded = self._predictor
        if loaded is None or version is not None or self._log.has(loaded.version + 1):
            commit = self._log.at(version)  # refuses a version that was pruned since it was loaded
            if loaded is None or loaded.version != commit.version:
                loaded = self._predictor = Predictor(self._log.store, commit)
        return loaded.predict([os.fspath(source) for source in sources], top_k)

    def classes(self) -> list[ClassSummary]:
        """The active classes, by number."""
        return edits.list_classes(self._log)

    def rename_class(self, old: str, new: str, force: bool = False) -> Edited:
        """Give a class another name. It keeps its number, and batches that use the old name still reach it.

        Like every edit, this returns once the new version is served, or raises `BadInput` and changes nothing. `force`
        overrules the gate.
        """
        return edits.apply_edit(self._log, edits.Rename(old=old, new=new), run_here, force)

    def merge_classes(self, source: str, into: str, force: bool = False) -> Edited:
        """Move all images of the class `source` into the class `into`, and later batches of that name too."""
        return edits.apply_edit(self._log, edits.Merge(source=source, into=into), run_here, force)

    def remove_class(self, name: str, force: bool = False) -> Edited:
        """Take a class out of the model and the metrics."""
        return edits.apply_edit(self._log, edits.Remove(name=name), run_here, force)

    def withdraw(self, batch: str, force: bool = False) -> Edited:
        """Take one batch out, and keep the later ones."""
        return edits.apply_edit(self._log, edits.Withdraw(batch=batch), run_here, force)

    def set(self, changes: Mapping[str, Any], force: bool = False) -> Edited:
        """Change settings under `live` and `engine`, as in `stream.set({"live.max_loss": 5})`."""
        return edits.apply_edit(self._log, edits.Set(changes=dict(changes)), run_here, force)

    def erase(self, *sources: Place) -> Erased:
        """Remove images from every stream of the store for good, with the versions that had them. It does not ask."""
        from fscil.live.erasing import Erasure

        self._predictor = None
        return Erasure(self._log, [os.fspath(source) for source in sources]).carry_out(run_here)

    def prune(self, keep: int) -> Pruning:
        """Delete the models of all but the newest `keep` versions. It does not ask."""
        return pruning.prune(self._log, keep)

    def rollback(self, version: int) -> int:
        """Restore `version` as a new one, whose number is returned."""
        return history.rollback(self._log, version).version

    def accept(self, batch: str) -> None:
        """Let the next `learn` promote a batch that the gate holds."""
        history.accept(self._log, batch)

    def requeue(self, batch: str) -> None:
        """Have the next `learn` take a withdrawn or set-aside batch again."""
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
