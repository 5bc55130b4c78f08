import os
import shutil
import time
from functools import partial

import pytest

import fscil as api
from fscil.errors import Outage
from fscil.live import inbox
from fscil.live.learning import learn_batch, learn_pending
from fscil.session import runner
from fscil.sources.files import Location
from tests.sources.test_sources import under, zipped
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import TINY, files, write
from tests.support.streams import BASE, answers, assert_same_answers, batches, drop, drop_base, encoded_images, log_of

# New labels on the images of known classes, and more of them than those classes have.
POISON = files({"x": "red", "y": "green", "z": "blue"}, 9, start=100)


def learn(*arguments):
    return fscil("learn", "--local", *arguments)


def test_batches_are_learned_once_in_order_of_arrival(any_store, tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_STORE", any_store)
    fscil("init", TINY)
    drop_base(any_store)
    drop(any_store, "z", files(["yellow"], 1))
    fscil("submit", write(tmp_path / "week 12", files(["cyan", "white"], 3)))
    assert fscil("status")["pending"] == ["base", "z", "week-12"]
    status = learn()
    assert batches(status) == ["base", "z", "week-12"] and status["classes"][3:] == ["yellow", "cyan", "white"]
    fscil("submit", tmp_path / "week 12")
    assert learn()["version"] == 3
    probes = write(tmp_path / "probes", files(status["classes"], 1, start=99))
    assert all(f"/{row['label']}/" in row["path"] for row in fscil("predict", probes))


def test_the_base_waits_for_its_mark_and_the_rest_for_the_base(store):
    fscil("init", TINY, "--set", "live.quiet_seconds=0")
    drop_base(store, done=False)
    drop(store, "later", files(["cyan"]))
    reasons = {entry["batch"]: entry["reason"] for entry in learn()["waiting"]}
    assert "_SUCCESS" in reasons["base"] and "waits for the base batch 'base'" in reasons["later"]
    drop(store, "base", {"red/bad.png": b"junk"})
    status = learn()
    assert status["version"] == 0 and "was rejected" in status["waiting"][0]["reason"]
    shutil.rmtree(store / "streams/default/inbox/base")
    drop_base(store)  # now the newest folder, and still the base
    assert batches(learn()) == ["base", "later"]


def test_an_unmarked_batch_waits_until_it_is_quiet(live, monkeypatch):
    drop(live, "slow", files(["cyan"]), done=False)
    write(live / "streams/default/inbox", {"packed.zip": zipped(files(["white"])), "stray.png": b"x", ".DS_Store": b""})
    status = learn()
    assert status["pending"] == ["slow", "packed.zip"] and "stray.png" in status["rejected"][0]["reason"]
    later = time.time() + 3601
    monkeypatch.setattr(inbox.time, "time", lambda: later)
    assert batches(learn()) == ["base", "slow", "packed.zip"]


def test_a_mark_that_comes_before_its_images_does_not_cut_the_batch(live, monkeypatch):
    drop(live, "one", {})
    drop(live, "one", files(["cyan"], 2), done=False)
    uploads = [files(["cyan"], 3, start=2)]
    monkeypatch.setattr(inbox.time, "sleep", lambda _: uploads and drop(live, "one", uploads.pop(), done=False))
    assert batches(learn()) == ["base", "one"] and fscil("class", "list")[-1]["images"] == 5


def test_late_files_are_learned_even_in_an_old_batch(live, monkeypatch):
    monkeypatch.setattr(inbox, "RECENT", 1)
    drop(live, "one", files(["cyan"]))
    drop(live, "two", files(["white"]))
    learn()
    drop(live, "one", files(["cyan"], 2, start=5))
    assert fscil("status", "--thorough")["pending"] == ["one"]
    assert batches(learn())[1:] == ["one", "two", "one"] and fscil("class", "list")[3]["images"] == 7


def test_an_image_sent_twice_counts_once_and_files_stay_untouched(live):
    def listing():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in live.glob("streams/*/inbox/**/*.png")}

    drop(live, "again", files(BASE, 20))
    os.utime(live / "streams/default/inbox/base/red/0.png", (0, 0))
    drop(live, "base", {})
    before = listing()
    assert batches(learn()) == ["base", "again"] and learn()["pending"] == []
    assert log_of(live).head().model == log_of(live).read(1).model and listing() == before


def test_a_bad_batch_is_set_aside_with_all_its_faults_and_taken_once_mended(live):
    good = files(["cyan"])
    drop(live, "bad", good | {"cyan/0.png": good["cyan/0.png"][:99], "cyan/1.png": b"text", "loose.png": b"x"})
    drop(live, "good", files(["white"]))
    status = learn()
    assert batches(status) == ["base", "good"] and status["pending"] == []
    assert all(path in status["rejected"][0]["reason"] for path in ("cyan/0.png", "cyan/1.png", "loose.png"))
    (live / "streams/default/inbox/bad/loose.png").unlink()
    drop(live, "bad", good)
    status = learn()
    assert batches(status) == ["base", "good", "bad"] and status["rejected"] == []


def test_submit_refuses_at_once_and_queues_nothing(live, tmp_path):
    assert "cyan/0.png is not a readable" in refusal("submit", write(tmp_path / "b", {"cyan/0.png": b"text"}))
    assert "no training images" in refusal("submit", write(tmp_path / "c", under("test/", files(["cyan"]))))
    assert fscil("status")["pending"] == []


def test_two_submissions_of_one_name_are_both_kept(live, tmp_path):
    for name in ("cyan", "white"):
        fscil("submit", write(tmp_path / name / "batch", files([name])))
    assert learn()["classes"][3:] == ["cyan", "white"]


def test_an_outage_leaves_the_batch_pending(live, monkeypatch):
    def fail(_):
        raise Outage("down")

    drop(live, "one", files(["cyan"]))
    monkeypatch.setattr(runner, "run_here", fail)
    assert "down" in refusal("learn", "--local")
    status = fscil("status")
    assert (status["pending"], status["rejected"]) == (["one"], [])


def test_the_gate_holds_a_harmful_batch_until_it_is_accepted(live):
    drop(live, "poison", POISON)
    drop(live, "fine", files(["cyan"]) | under("test/", files(["cyan", "red"], 2, start=50)))
    status = learn()
    assert batches(status) == ["base", "fine"] and "turned wrong" in status["rejected"][0]["reason"]
    assert status["metrics"]["per_class"]["cyan"] == 100 and status["metrics"]["forgetting"]["images"] == 12
    assert fscil("gc")["removed"] > 0 and "not holding" in refusal("accept", "fine")
    fscil("accept", "poison")
    assert batches(learn()) == ["base", "fine", "poison"]


def test_rollback_is_exact_stays_and_can_be_undone(live, tmp_path):
    fscil("submit", write(tmp_path / "one", files(["cyan"])))
    drop(live, "two", files(["white"]))
    learn()
    log = log_of(live)
    assert fscil("rollback", 1)["withdrawn"] == ["one", "two"] and fscil("gc")["removed"] == 0
    assert learn()["version"] == 4 and log.head().model == log.read(1).model
    assert fscil("rollback", 3)["withdrawn"] == [] and log.head().model == log.read(3).model
    fscil("rollback", 1)
    fscil("submit", tmp_path / "one")
    fscil("requeue", "two")
    assert learn()["version"] == 8 and log.head().model == log.read(3).model
    fscil("rollback", 7)
    assert learn()["withdrawn"] == ["two"]
    assert "has no version 99" in refusal("rollback", 99)


def test_init_again(live):
    assert fscil("init", TINY)["version"] == 1
    assert "seed (0 → 1)" in refusal("init", TINY, "--set", "seed=1")


def test_names_cannot_steer_the_terminal(live):
    drop(live, "one", files(["a\x1b[2Jb"]))
    learn()
    assert "a\\x1b[2Jb" in invoke("status")[1]


def test_the_python_api(tmp_path):
    stream = api.create_stream(TINY, tmp_path / "store", overrides={"seed": 3})
    probes = write(tmp_path / "probes", files(["cyan"], 1, start=99))
    stream.learn(write(tmp_path / "base", files(BASE, 20)))
    assert next(stream.predict(probes)).unknown
    assert api.open_stream(tmp_path / "store").learn(write(tmp_path / "more", files(["cyan"])))[0].version == 2
    (found,) = stream.predict(probes, top_k=2)
    assert (found.label, found.version, len(found.top)) == ("cyan", 2, 2)
    with pytest.raises(api.BadInput, match="gate"):
        stream.learn(write(tmp_path / "poison", POISON))
    assert stream.rollback(1) == stream.status().version == next(stream.predict(probes)).version


def test_a_batch_that_keeps_failing_is_set_aside_and_one_that_fails_once_is_not(live, monkeypatch):
    real, failures = runner.run_here, {"cursed": 99, "unlucky": 1}

    def failing(job):
        failures[job.draft.batch] -= 1
        if failures[job.draft.batch] >= 0:
            raise ZeroDivisionError("unforeseen")
        return real(job)

    drop(live, "cursed", files(["cyan"]))
    drop(live, "unlucky", files(["white"]))
    monkeypatch.setattr(runner, "run_here", failing)
    status = learn()
    assert batches(status) == ["base", "unlucky"] and "ZeroDivisionError: unforeseen" in status["rejected"][0]["reason"]
    assert learn()["outcomes"] == []


def test_learning_trims_the_cache_whoever_asks(live, tmp_path, monkeypatch):
    old = write(tmp_path / "cache", {"pixels/old.rgb": bytes(999)}) / "pixels/old.rgb"
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FSCIL_CACHE_GB", "1e-7")
    drop(live, "one", files(["cyan"]))
    learn_pending(log_of(live), partial(learn_batch, log_of(live), runner=runner.run_here))  # as the flow does
    assert not old.exists()


def test_stored_features_are_rebuilt_if_they_are_damaged_or_gone(live, tmp_path, monkeypatch):
    intact = api.open_stream(shutil.copytree(live, tmp_path / "intact"))
    (features,) = live.glob("features/*/*")
    data = features.read_bytes()
    features.write_bytes(data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :])
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "empty"))
    encoded, probes = encoded_images(monkeypatch), write(tmp_path / "probes", files(BASE, 1, start=99))
    for stream in (api.open_stream(live), intact):
        stream.merge_classes("red", "green")
    assert sum(encoded) == 60 and len(features.read_bytes()) == len(data)
    assert_same_answers(answers(api.open_stream(live), probes), answers(intact, probes), tolerance=1e-3)


def test_one_listing_looks_into_all_batches_of_a_bucket(minio, monkeypatch):
    store = minio.bucket()
    fscil("init", TINY, "--store", store)
    for number in range(20):
        drop(store, f"week{number}", files(["red"], 1))
    log = log_of(store)
    log.store.write(f"{inbox.inbox_key(log)}/packed.zip", zipped(files(["white"])))
    singly = [inbox.list_arrival(log, name).fingerprint for name in log.store.names(inbox.inbox_key(log))]
    listings, walk = [], Location._walk_remote
    monkeypatch.setattr(Location, "_walk_remote", lambda self, folder: listings.append(folder) or walk(self, folder))
    assert [arrival.fingerprint for arrival in inbox.list_arrivals(log)] == singly and len(listings) == 1
