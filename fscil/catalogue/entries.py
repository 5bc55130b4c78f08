"""The rows of a commit's `catalogue` table, as they are stored."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

# "either" marks an image of a live stream's base batch, of which the policy holds a share out.
Part = Literal["train", "test", "either"]


class Row(NamedTuple):
    """One image as one batch sent it. `number` is its class at that time, and `path` is empty where it is not known."""

    id: str
    number: int
    part: Part
    pack: str
    path: str


class Entry(TypedDict):
    """What one version learned from a batch; or, if `withdraws`, the end of all that the batch brought before.

    `images` are `Row`s whose pack is an index into `packs`. `descriptions` pairs class numbers with texts.
    `omits_repeats` marks an entry from format 1, which did not record the known images that a batch sent again.
    """

    version: int
    batch: str
    withdraws: bool
    omits_repeats: bool
    packs: list[str]
    images: list[list[Any]]
    descriptions: list[list[Any]]


def batch_entry(version: int, batch: str, rows: Iterable[Row], descriptions: Mapping[int, str]) -> Entry:
    packs: dict[str, int] = {}
    images = [[row.id, row.number, row.part, packs.setdefault(row.pack, len(packs)), row.path] for row in rows]
    described = [list(pair) for pair in descriptions.items()]
    return Entry(
        version=version,
        batch=batch,
        withdraws=False,
        omits_repeats=False,
        packs=list(packs),
        images=images,
        descriptions=described,
    )


def with_rows(entry: Entry, rows: Iterable[Row]) -> Entry:
    replaced = batch_entry(entry["version"], entry["batch"], rows, {})
    return {**entry, "packs": replaced["packs"], "images": replaced["images"]}


def withdrawal_entry(version: int, batch: str) -> Entry:
    return {**batch_entry(version, batch, [], {}), "withdraws": True}


def rows_of(entry: Entry) -> list[Row]:
    return [Row(id_, number, part, entry["packs"][pack], path) for id_, number, part, pack, path in entry["images"]]


def standing(entries: list[Entry]) -> list[Entry]:
    """The entries whose batch was not withdrawn after them."""
    withdrawn_at = {entry["batch"]: entry["version"] for entry in entries if entry["withdraws"]}
    return [entry for entry in entries if entry["version"] > withdrawn_at.get(entry["batch"], -1)]
