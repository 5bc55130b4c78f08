"""The state of a stream, from its head and its inbox."""

from typing import Any

from fscil.config.loading import flatten
from fscil.live.history import withdrawn
from fscil.live.inbox import inbox_key, survey
from fscil.records import Kind, Metrics, Record
from fscil.store.blobs import Blobs
from fscil.store.log import Log
from fscil.store.tables import read_rows


class Reason(Record):
    batch: str
    reason: str


class Version(Record):
    """`detail` says what an edit or a rollback did. A `pruned` version can no longer be served or restored."""

    version: int
    kind: Kind
    batch: str | None
    detail: str
    pruned: bool


class Status(Record):
    """`pending` is in the order of learning; `waiting` says why those of it that are not due yet wait.

    `settings` are those that `set` can change.
    """

    stream: str
    inbox: str
    version: int
    classes: list[str]
    metrics: Metrics | None
    pending: list[str]
    waiting: list[Reason]
    rejected: list[Reason]
    withdrawn: list[str]
    history: list[Version]
    settings: dict[str, Any]


def status(log: Log, thorough: bool = False) -> Status:
    head = log.head()
    found = survey(log, head, thorough)
    pending = [*(arrival.name for arrival in found.ready), *found.waiting]
    pruned = log.pruned() - {head.version}
    history = [*read_rows(Blobs(log.store), head.history), (head.kind, head.batch, head.detail)]
    return Status(
        stream=log.stream,
        inbox=f"{log.store.url}/{inbox_key(log)}",
        version=head.version,
        classes=list(head.model.classes if head.model else ()),
        metrics=head.metrics,
        pending=pending,
        waiting=[Reason(batch=name, reason=reason) for name, reason in found.waiting.items()],
        rejected=[Reason(batch=note.batch, reason=note.reason) for note in found.rejected],
        withdrawn=[name for name in withdrawn(log, head) if name not in pending],
        history=[
            Version(version=version, kind=kind, batch=batch, detail=detail, pruned=version in pruned)
            for version, (kind, batch, detail) in enumerate(history)
        ],
        settings=flatten({"live": head.policy.model_dump(), "engine": head.settings.runtime}),
    )
