"""Give a commit of format 1 the catalogue, class table and base that format 2 would have recorded.

Nothing is written here. A stream migrates when a commit is made on top of the result, which is one atomic step.
"""

import math
from collections import defaultdict
from itertools import takewhile

import pyarrow.parquet as pq

from fscil.catalogue.classes import ClassTable
from fscil.catalogue.contents import HoldOut
from fscil.catalogue.entries import Row, rows_of, with_rows
from fscil.catalogue.packs import entry_of_batch, read_labels
from fscil.records import Base, Commit, Table
from fscil.store import format1
from fscil.store.blobs import Blobs
from fscil.store.log import Log

# Of each base class, dem_sdc kept this share of the images, up to this many, from training its encoder.
_CALIBRATION_SHARE, _CALIBRATION_IMAGES = 0.2, 10


def upgraded(log: Log, commit: Commit) -> Commit:
    """A commit of format 2 is returned as it is. The model answers as it did either way."""
    if commit.format1 is None:
        return commit
    blobs = Blobs(log.store)
    commits = list(takewhile(lambda earlier: earlier.format1, map(log.read, range(log.head().version + 1))))
    classes = _class_table(commits)
    if commit.model is None:
        return commit.replace(classes=classes.records)

    ancestors = [commit]
    while (earlier := format1.built_on(ancestors[0])) is not None:
        ancestors.insert(0, commits[earlier])
    batches = [(ancestor.version, ancestor.format1.batch) for ancestor in ancestors if ancestor.format1]
    entries = [entry_of_batch(blobs, batch, classes, version) for version, batch in batches if batch]
    for entry in entries:
        entry["omits_repeats"] = True
    base_rows = rows = rows_of(entries[0])
    if not commit.split:
        rows = _with_hold_out_undone(base_rows, HoldOut.of(commit))
        entries[0] = with_rows(entries[0], rows)
    base = _base(ancestors[0], base_rows, rows, classes)

    numbers = tuple(classes.number(name) for name in commit.model.classes)
    model = commit.model.replace(numbers=numbers, base=base, answers=_answers(blobs, commit, classes))
    classes = classes.with_names(model.classes)  # a class that was learned again may have been spelt otherwise
    return commit.replace(classes=classes.records, catalogue=Table(rows=tuple(entries)), model=model)


def _class_table(commits: list[Commit]) -> ClassTable:
    """The last version's classes keep the numbers of its maps. Those that rollbacks took away get the next ones."""
    classes = ClassTable(())
    for commit in (commits[-1], *commits):
        if commit.model:
            classes = classes.with_names([name for name in commit.model.classes if not classes.find(name)])
    return classes


def _with_hold_out_undone(rows: list[Row], hold_out: HoldOut) -> list[Row]:
    """Tell the images that the stream drew from the base batch from those of its `test/` folder.

    Format 1 stored both in one pack. The drawn ones rank before all training images, and their number fits the rule.
    """
    by_number = defaultdict(list)
    for row in rows:
        by_number[row.number].append(row)
    undone = []
    for group in by_number.values():
        ranked = sorted(group, key=lambda row: hold_out.rank(row.id))
        leading = sum(1 for _ in takewhile(lambda row: row.part == "test", ranked))
        training = sum(row.part == "train" for row in ranked)
        drawn = max((n for n in range(leading + 1) if hold_out.count(training + n) == n), default=0)
        for place, row in enumerate(ranked):
            undone.append(row._replace(part="either") if place < drawn or row.part == "train" else row)
    return undone


def _base(commit: Commit, stored: list[Row], rows: list[Row], classes: ClassTable) -> Base:
    """`stored` are the base batch's rows with the parts that format 1 gave them, and `rows` those of the catalogue."""
    training = defaultdict(list)
    for row in sorted(row for row in stored if row.part == "train"):
        training[row.number].append(row.id)
    method, parts = commit.settings.recipe["method"]["name"], format1.trained_parts(commit)
    trained: set[str] = set()
    for ids in training.values() if method == "sdc" or "adapter" in parts else ():
        unseen = min(_CALIBRATION_IMAGES, math.floor(_CALIBRATION_SHARE * len(ids))) if method == "dem_sdc" else 0
        trained.update(ids[unseen:])
    output_rows = {classes.number(name): row for row, name in enumerate(commit.learned().classes)}
    images = tuple((row.id, output_rows[row.number], row.id in trained) for row in rows if row.part != "test")
    return Base(key="", parts=parts, images=Table(rows=images))


def _answers(blobs: Blobs, commit: Commit, classes: ClassTable) -> Table:
    """Format 1 kept its answers in the order of the held-out packs' rows, without ids."""
    if not (commit.format1 and commit.format1.answers):
        return Table()
    images = [image for pack in commit.format1.tests for image in read_labels(blobs, pack)]
    predicted = pq.ParquetFile(blobs.fetch(commit.format1.answers)).read(["predicted"])["predicted"].to_pylist()
    pairs = zip(images, predicted, strict=True)
    return Table(rows=tuple((id_, classes.number(label), classes.number(answer)) for (id_, label), answer in pairs))
