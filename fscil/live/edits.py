"""The edits to a live stream. Each is a small record that turns the head into a draft of the next version."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from fscil.cache import trim_cache
from fscil.catalogue.contents import Catalogue, by_number, read_catalogue
from fscil.catalogue.entries import withdrawal_entry
from fscil.config.loading import differences, flatten, override
from fscil.console import log as logger
from fscil.errors import BadInput
from fscil.live.committing import Draft, Held, commit_change, live_head, needs_session
from fscil.live.inbox import inbox_key
from fscil.records import Commit, Metrics, Record, Settings
from fscil.session.runner import Runner
from fscil.sources.limits import MAX_NAME_LENGTH
from fscil.sources.names import class_key, tidy
from fscil.store.blobs import Blobs
from fscil.store.log import Log

_CHOICES_SHOWN = 5


class Rename(Record):
    kind: Literal["rename"] = "rename"
    old: str
    new: str

    def draft(self, log: Log, parent: Commit, catalogue: Catalogue) -> Commit:
        number, name = _active_class(catalogue, self.old), tidy(self.new)
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise BadInput(f"A class name must have 1 to {MAX_NAME_LENGTH} characters.")
        for other, taken in catalogue.names.items():
            if name == taken if other == number else class_key(name) == class_key(taken):
                remedy = "Choose another" if other == number else "Choose another, or join the two with `class merge`"
                raise BadInput(f"The name {name!r} is already in use, by the class {taken!r}. {remedy}.")
        classes = catalogue.classes.renamed(number, name)
        return parent.child("rename", classes=classes.records, detail=f"{catalogue.names[number]} → {name}")


class Merge(Record):
    kind: Literal["merge"] = "merge"
    source: str
    into: str

    def draft(self, log: Log, parent: Commit, catalogue: Catalogue) -> Commit:
        source, into = _active_class(catalogue, self.source), _active_class(catalogue, self.into)
        if source == into:
            others = _nearest(self.into, (name for number, name in catalogue.names.items() if number != source))
            raise BadInput(f"{self.source!r} and {self.into!r} are the same class. {others}")
        detail = f"{catalogue.names[source]} → {catalogue.names[into]}"
        return parent.child("merge", classes=catalogue.classes.merged(source, into).records, detail=detail)


class Remove(Record):
    kind: Literal["remove"] = "remove"
    name: str

    def draft(self, log: Log, parent: Commit, catalogue: Catalogue) -> Commit:
        number = _active_class(catalogue, self.name)
        return parent.child("remove", classes=catalogue.classes.without(number).records, detail=catalogue.names[number])


class Withdraw(Record):
    """A batch that is still pending or set aside can be withdrawn too, and is then not learned."""

    kind: Literal["withdraw"] = "withdraw"
    batch: str

    def draft(self, log: Log, parent: Commit, catalogue: Catalogue) -> Commit:
        ledger, version = log.ledger(parent), parent.version + 1
        learned = dict.fromkeys(entry["batch"] for entry in catalogue.entries)
        receipt = ledger.get(self.batch)
        if self.batch not in learned:
            if receipt and receipt.withdrawn_at is not None:
                raise BadInput(f"The batch {self.batch!r} is withdrawn already. {_nearest(self.batch, learned)}")
            if self.batch not in (waiting := [name for name in log.store.names(inbox_key(log)) if name not in ledger]):
                raise BadInput(f"There is no batch {self.batch!r}. {_nearest(self.batch, [*learned, *waiting])}")
        return parent.child(
            "withdraw",
            detail=self.batch,
            catalogue=parent.catalogue.extended(withdrawal_entry(version, self.batch)),
            ledger=parent.ledger.extended((self.batch, receipt.fingerprint if receipt else "", version)),
        )


class Set(Record):
    """`changes` maps dotted keys under `live` and `engine` to values."""

    kind: Literal["set"] = "set"
    changes: dict[str, Any]

    def draft(self, log: Log, parent: Commit, catalogue: Catalogue) -> Commit:
        before = parent.config
        after = override(before, self.changes)
        changeable = flatten(before.model_dump(include={"live", "engine"}))
        if not self.changes or (fixed := [key for key in flatten(self.changes) if key not in changeable]):
            cause = f"{fixed[0]} was fixed by `init`, and another value needs another stream." if self.changes else ""
            raise BadInput(f"{cause} These can be set: {', '.join(changeable)}.".strip())
        detail = ", ".join(differences(before, after)) or "no change"
        changed = Settings.of(after)
        settings = parent.settings.replace(policy=changed.policy, runtime=changed.runtime)
        return parent.child("set", settings=settings, detail=detail)


Edit = Annotated[Rename | Merge | Remove | Withdraw | Set, Field(discriminator="kind")]


class Edited(Record):
    """The version that an edit made.

    `exact` is true if it answers like a stream that never needed the edit. Otherwise `notices` say why not.
    """

    version: int
    kind: str
    detail: str
    exact: bool
    notices: list[str]
    metrics: Metrics | None


class Erased(Record):
    """What `erase` did.

    `version` is the stream's newest. `pruned` has, by stream, the versions that had the images and are now gone.
    `not_reached` names what may still hold the images or their influence. `exact` is false if an encoder does.
    """

    version: int
    images: int
    pruned: dict[str, list[int]]
    exact: bool
    not_reached: list[str]
    notices: list[str]


class ClassSummary(Record):
    """`images` counts all of the class's labelled images, including the `held_out` ones."""

    number: int
    name: str
    images: int
    held_out: int
    former_names: list[str]
    description: str | None


def apply_edit(log: Log, edit: Edit, runner: Runner, force: bool = False) -> Edited:
    """Returns once the new version is served. Raises `BadInput` if the edit is wrong or the gate refuses it."""
    try:
        commit, inexact = commit_change(log, lambda parent, blobs: _draft(log, edit, parent, blobs), runner, force)
    except Held as held:
        raise BadInput(f"{held} Nothing changed. Pass --force to make the edit all the same.") from held
    trim_cache()
    if inexact:
        logger.warning("%s", inexact)
    return Edited(
        **commit.model_dump(include={"version", "kind", "detail", "metrics"}),
        exact=inexact is None,
        notices=[inexact] if inexact else [],
    )


def runs_session(log: Log, edit: Edit) -> bool:
    """Whether the edit has anything to compute. It refuses a wrong one, so that no cluster is started for that."""
    from fscil.catalogue.migration import upgraded

    parent, blobs = upgraded(log, live_head(log)), Blobs(log.store)
    return needs_session(blobs, parent, _draft(log, edit, parent, blobs).commit)


def list_classes(log: Log) -> list[ClassSummary]:
    """The active classes, by number."""
    from fscil.catalogue.migration import upgraded

    catalogue = read_catalogue(Blobs(log.store), upgraded(log, log.head()))
    training, held_out = by_number(catalogue.training), by_number(catalogue.held_out)
    former_names = catalogue.classes.former_names()
    return [
        ClassSummary(
            number=number,
            name=name,
            images=len(training[number]) + len(held_out[number]),
            held_out=len(held_out[number]),
            former_names=former_names[number],
            description=catalogue.descriptions.get(number),
        )
        for number, name in catalogue.names.items()
    ]


def require_a_class(blobs: Blobs, draft: Commit, stream: str) -> None:
    if draft.model and not read_catalogue(blobs, draft).names:
        raise BadInput(f"That would leave the stream {stream!r} with no class. To start again, use `fscil rollback 0`.")


def _draft(log: Log, edit: Edit, parent: Commit, blobs: Blobs) -> Draft:
    draft = edit.draft(log, parent, read_catalogue(blobs, parent))
    require_a_class(blobs, draft, log.stream)
    return Draft(draft)


def _active_class(catalogue: Catalogue, name: str) -> int:
    """The number of the class that has this name now, in any spelling."""
    number = catalogue.classes.find(name)
    if number is None or number not in catalogue.names:
        raise BadInput(f"There is no class {name!r}. {_nearest(name, catalogue.names.values())}")
    if not catalogue.classes.is_current(name, number):
        raise BadInput(f"There is no class {name!r} any more. It is now {catalogue.names[number]!r}.")
    return number


def _nearest(name: str, choices: Iterable[str]) -> str:
    by_spelling = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold(), by_spelling, n=_CHOICES_SHOWN, cutoff=0)
    return f"The nearest: {', '.join(repr(by_spelling[key]) for key in close)}." if close else "There is no other."
