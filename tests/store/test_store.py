import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from fscil.config import Experiment
from fscil.errors import Conflict, FscilError, Outage
from fscil.records import Commit, Settings
from fscil.store import blobs as blobs_module
from fscil.store.blobs import writing
from fscil.store.gc import collect
from fscil.store.log import Log
from fscil.store.objects import Store
from tests.support.commands import fscil, refusal
from tests.support.images import TINY
from tests.support.streams import drop_base, log_of


def put(blobs, data):
    return blobs.put(".parquet", partial(Path.write_bytes, data=data))


def test_one_of_eight_racing_writers_wins(any_store):
    store, start = Store(any_store), threading.Barrier(8)

    def create(key, writer):
        start.wait()
        return store.create(key, str(writer).encode())

    with ThreadPoolExecutor(8) as pool:
        for key in map(str, range(200 if store.local else 20)):
            won = list(pool.map(partial(create, key), range(8)))
            assert sum(won) == 1
            assert store.read(key) == str(won.index(True)).encode()


def test_the_second_commit_of_a_version_conflicts(any_store):
    log = Log(Store(any_store), "s")
    log.append(first := Commit(settings=Settings.of(Experiment())))
    with pytest.raises(Conflict):
        log.append(Commit(settings=Settings.of(Experiment())))
    assert log.head() == first


def test_a_head_seen_before_gives_way_to_other_writers_and_to_a_new_stream(any_store):
    mine, theirs = Log(Store(any_store), "s"), Log(Store(any_store), "s")
    mine.append(head := Commit(settings=Settings.of(Experiment())))
    for _ in range(2):
        theirs.append(head := head.child("incremental"))
    assert mine.head().nonce == head.nonce
    mine.store.fs.rm(mine.store.path(mine.folder), recursive=True)
    theirs.append(anew := Commit(settings=Settings.of(Experiment(seed=1))))
    assert mine.head() == anew


def test_a_failed_create_is_an_outage_and_not_a_conflict(tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "_create", lambda *_: 1 / 0)
    with pytest.raises(Outage):
        Store(str(tmp_path)).create("key", b"data")


def test_a_server_that_ignores_the_condition_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "_create", Store.write)
    with pytest.raises(FscilError, match="ignores create-only"):
        Store(str(tmp_path)).prepare()


def test_a_missing_bucket_is_named(minio):
    assert "'nowhere' does not exist" in refusal("init", TINY, "--store", "s3://nowhere/fscil")


def test_credentials_in_the_url_are_refused_and_not_repeated():
    message = refusal("status", "--store", "s3://me:hunter2@bucket/x")
    assert "environment" in message and "hunter2" not in message


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden"])
def test_a_stream_name_is_never_a_path(store, name):
    assert "cannot name a stream" in refusal("init", TINY, "--stream", name)


def test_a_corrupted_blob_is_named_even_if_the_cache_has_it(any_store):
    fscil("init", TINY, "--store", any_store)
    drop_base(any_store)
    fscil("learn", "--local", "--store", any_store)
    assert fscil("verify", "--store", any_store)["ok"]
    blob = log_of(any_store).head().model.parts["head"]
    Store(any_store).write(f"blobs/{blob}", b"rot")
    assert f"{blob} does not match" in refusal("verify", "--store", any_store)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 3}, "Upgrade fscil"), ({"kind": "rollback"}, "does not match its checksum")]
)
def test_a_newer_or_altered_commit_is_refused(live, change, message):
    path = live / "streams/default/log/00000001.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in refusal("status")
    assert message in refusal("verify")


def test_a_gap_in_the_log_is_found(live):
    (live / "streams/default/log/00000000.json").unlink()
    assert "00000000.json is missing" in refusal("verify")


def test_gc_spares_what_is_committed_or_in_flight(live):
    store = Store(str(live))
    with writing(store) as blobs:
        old, garbage = put(blobs, b"old"), put(blobs, b"garbage")
    with writing(store) as blobs:
        assert put(blobs, b"old") == old
        assert fscil("gc", "--dry-run")["removed"] == fscil("gc")["removed"] == 1
        assert store.exists(f"blobs/{old}") and not store.exists(f"blobs/{garbage}")
    assert fscil("gc")["freed_bytes"] == 3
    assert fscil("verify")["ok"]


def test_a_dead_collector_delays_writers_only_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs_module, "COLLECTOR_TIMEOUT", 0.1)
    store = Store(str(tmp_path))
    store.write("collectors/dead", b"0")
    with writing(store) as blobs:
        assert blobs.fetch(put(blobs, b"data")).read_bytes() == b"data"


def test_a_dead_writers_pins_expire(tmp_path):
    store = Store(str(tmp_path))
    put(blobs_module.Blobs(store, "dead"), b"data")
    assert (collect(store, 1).removed, collect(store, 0).removed) == (0, 2)


def test_a_stream_with_an_unknown_method_stops_nothing_but_its_own_use(live):
    head = log_of(live).head()
    settings = head.settings.replace(recipe=head.settings.recipe | {"method": {"name": "someone_elses"}})
    log_of(live, "foreign").append(head.replace(version=0, settings=settings))
    fscil("prune", "--keep", 1, "--yes")
    assert fscil("gc")["removed"] == 0 and fscil("verify")["ok"]
    assert fscil("status", "--stream", "foreign")["classes"] == ["blue", "green", "red"]
    assert "someone_elses" in refusal("predict", live, "--stream", "foreign")


@pytest.mark.parametrize("lost", ["log/00000001.json", "log/00000002.json", "log"])
def test_nothing_is_deleted_while_a_log_has_lost_a_commit(live, lost):
    fscil("class", "remove", "red", "--local")
    (live / "streams/default" / lost).rename(live / "elsewhere")
    blobs = set(live.glob("blobs/*"))
    assert refusal("gc") and set(live.glob("blobs/*")) == blobs
