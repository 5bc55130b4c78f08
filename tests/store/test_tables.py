import json

from hypothesis import given
from hypothesis import strategies as st

from fscil.config import Experiment
from fscil.records import ClassRecord, Commit, Settings, Table
from fscil.store.blobs import Blobs, writing
from fscil.store.log import Log
from fscil.store.objects import Store
from fscil.store.tables import read_rows, stored
from tests.support.commands import fscil, refusal
from tests.support.streams import log_of


@given(st.lists(st.sampled_from([1, 30, 300, 1100, 9000, 70_000]), max_size=40))
def test_a_table_keeps_its_rows_in_order_in_few_segments(tmp_path_factory, sizes):
    table, rows = Table(), [[number, "x" * size] for number, size in enumerate(sizes)]
    with writing(Store(str(tmp_path_factory.mktemp("table")))) as blobs:
        for row in rows:
            table = stored(blobs, table.extended(row))
    levels = [segment.level for segment in table.segments]
    assert read_rows(blobs, table) == rows and len(json.dumps(table.rows)) < 1100
    assert levels == sorted(levels, reverse=True) and all(levels.count(level) < 8 for level in levels)


def test_a_row_is_written_only_a_few_times(tmp_path, monkeypatch):
    written, put = [], Blobs.put_bytes
    monkeypatch.setattr(Blobs, "put_bytes", lambda self, contents: written.extend(contents) or put(self, contents))
    table = Table()
    with writing(Store(str(tmp_path))) as blobs:
        for number in range(3000):
            table = stored(blobs, table.extended([number, "x" * 60]))
    rows_written = sum(len(read_rows(blobs, Table(segments=[(blob, 0)]))) for blob in written)
    assert rows_written <= 3 * 3000 and len(table.segments) < 20


def test_a_commit_stays_small_with_many_classes_and_notices_a_damaged_field(tmp_path):
    log = Log(Store(str(tmp_path)), "default")
    classes = tuple(ClassRecord(name=f"class {number}") for number in range(5000))
    log.append(Commit(settings=Settings.of(Experiment()), classes=classes))
    assert (tmp_path / "streams/default/log/00000000.json").stat().st_size < 5000 and log.head().classes == classes
    (field,) = tmp_path.glob("streams/default/fields/*")
    field.write_text("[]")
    assert f"{field.name} is missing or damaged" in refusal("status", "--store", tmp_path)


def test_the_hint_of_the_newest_version_may_be_wrong(live):
    fscil("set", "live.max_loss=5")
    for hint in ("0", "99", "rubbish"):
        (live / "streams/default/newest").write_text(hint)
        assert log_of(live).head().version == 2
