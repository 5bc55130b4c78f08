"""The state of a stream, from its head and its inbox."""

from fscil.live.history import withdrawn
from fscil.live.inbox import inbox_key, survey
from fscil.records import Kind, Metrics, Record
from fscil.store.log import Log


class Reason(Record):
    batch: str
    reason: str


class Version(Record):
    version: int
    kind: Kind
    batch: str | None


class Status(Record):
    """`pending` is in the order of learning; `waiting` says why those of it that are not due yet wait."""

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


def status(log: Log, thorough: bool = False) -> Status:
    head = log.head()
    found = survey(log, head, thorough)
    pending = [*(arrival.name for arrival in found.ready), *found.waiting]
    return Status(
        stream=log.stream,
        inbox=f"{log.store.url}/{inbox_key(log)}",
        version=head.version,
        classes=list(head.model.classes if head.model else ()),
        metrics=head.metrics,
        pending=pending,
        waiting=[Reason(batch=name, reason=reason) for name, reason in found.waiting.items()],
        rejected=[Reason(batch=note.batch, reason=note.reason) for note in found.rejected],
        withdrawn=[name for name in withdrawn(head) if name not in pending],
        history=[Version(**entry._asdict()) for entry in head.history],
    )
