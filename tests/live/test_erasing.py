"""`erase` and `prune`."""

import gzip
import io
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import fscil as api
from fscil.catalogue.features import read_features
from fscil.hashing import content_id
from fscil.store.objects import Store
from tests.sources.test_sources import zipped
from tests.store.test_formats import FIXTURE
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import COLOURS, TINY, files, pixels, write
from tests.support.streams import BASE, answers, assert_same_answers, drop, dying_at, encoded_images, every_file, log_of

SECRET = files(["cyan"], 1, start=77)["cyan/77.png"]


def learn(*arguments):
    return fscil("learn", "--local", *arguments)


def erase(*arguments):
    return fscil("erase", *arguments, "--local", "--yes")


def holders(needles, *places):
    """The files that hold any of the needles, packed or not."""
    contents = {key: data for place in places for key, data in every_file(place).items()}
    unpacked = {key: gzip.decompress(data) if key.endswith(".gz") else data for key, data in contents.items()}
    return sorted(key for key, data in unpacked.items() if any(needle in data for needle in needles))


def vectors_of(store, image):
    opened = Store(str(store))
    stored = (read_features(opened, *key.split("/")[1:]) for key in every_file(store) if key.startswith("features/"))
    return [file[content_id(image)] for file in stored if content_id(image) in file]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def secret(tmp_path):
    return write(tmp_path / "one", files(["cyan"]) | {"cyan/private-name.png": SECRET}) / "cyan/private-name.png"


def test_no_file_of_the_store_or_the_cache_keeps_anything_of_the_image(any_store, cache, secret, tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_STORE", any_store)
    base = write(tmp_path / "base", files(BASE, 20))
    for stream, method in (("default", "dem_sdc"), ("other", "ridge")):
        fscil("init", TINY, "--stream", stream, "--set", f"method.name={method}")
        for batch in (base, secret.parents[1], write(tmp_path / "two", files(["white"]))):
            fscil("submit", batch, "--stream", stream)
            learn("--stream", stream)
    fscil("rollback", 1, "--stream", "other")
    fscil("submit", write(tmp_path / "pending", files(["yellow"]) | {"cyan/private-name.png": SECRET}))
    data = write(tmp_path / "data", files(COLOURS, 7) | {"cyan/private-name.png": SECRET})
    fscil("run", TINY, "--data", data, "--local", "--stream", "bench", "--set", "protocol.ways=4")
    fscil("predict", secret)
    vectors = vectors_of(any_store, SECRET)
    needles = [SECRET, b"private-name", pixels("cyan", 77).tobytes(), *vectors]
    assert len(vectors) == 2 and all(holders([needle], any_store, cache) for needle in needles)
    old_models = {
        blob for v in (2, 3) for name, blob in log_of(any_store).read(v).model.parts.items() if name == "head"
    }

    done = erase(secret)
    assert holders(needles, any_store, cache) == []
    assert not old_models & {Path(key).name for place in (any_store, cache) for key in every_file(place)}
    assert done["version"] == 4 and done["pruned"] == {"bench": [1, 2], "default": [2, 3], "other": [2, 3]}
    assert fscil("verify")["ok"] and "was pruned" in refusal("rollback", 3)

    status = learn()
    assert [outcome["batch"] for outcome in status["outcomes"]] == ["pending"] and status["pending"] == []
    assert [row["images"] for row in fscil("class", "list")] == [20, 20, 20, 5, 5, 5]
    assert fscil("rollback", 1)["version"] == 6 and holders(needles, any_store) == []


def test_an_erased_image_cannot_return(live, secret, tmp_path):
    fscil("submit", secret.parents[1])
    learn()
    erase(secret)
    assert "may not return" in refusal("submit", write(tmp_path / "alone", {"cyan/x.png": SECRET}))
    assert "were erased" in fscil("submit", secret.parents[1], "--name", "again")["notices"][0]
    assert "were erased" not in str(learn()["outcomes"])
    fscil("run", TINY, "--data", write(tmp_path / "data", files(COLOURS, 7) | {"cyan/x.png": SECRET}), "--local")
    assert holders([SECRET], live) == []
    drop(live, "dropped", {"cyan/x.png": SECRET} | files(["white"]))
    assert "were erased" in learn("--stream", "default")["outcomes"][0]["notices"][0]
    assert holders([SECRET], live) == ["streams/default/inbox/dropped/cyan/x.png"]


def test_it_names_the_uploads_and_the_weights_that_it_cannot_reach(live, tmp_path):
    base = write(tmp_path / "base", files(["red"], 8))
    write(live / "streams/default/inbox", {"packed.zip": zipped(files(["red"], 1))})
    done = erase(base)
    named = "\n".join(done["not_reached"])
    assert "inbox/base/red/7.png" in named and "inbox/packed.zip" in named and "weights of the encoder" in named
    assert not done["exact"] and (live / "streams/default/inbox/base/red/7.png").exists()
    assert fscil("class", "list")[2]["images"] == 12 and learn()["version"] == 2


def test_erasing_encodes_no_image_again_even_on_another_machine(live, secret, tmp_path, monkeypatch):
    api.open_stream(live).learn(secret.parents[1])
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "empty"))
    encoded = encoded_images(monkeypatch)
    assert api.open_stream(live).erase(secret).exact and encoded == []


def test_what_a_held_batch_or_a_killed_writer_left_goes_too(live, secret, tmp_path):
    poison = files({"x": "red", "y": "green", "z": "blue"}, 9, start=100) | {"x/s.png": SECRET}
    fscil("submit", write(tmp_path / "poison", poison))
    assert learn()["rejected"]
    (pack,) = (key for key in holders([SECRET], live) if key.startswith("blobs/"))
    write(live, {"pins/dead.1": Path(pack).name.encode(), f"blobs/.{'a' * 32}.tmp": (live / pack).read_bytes()[:-9]})
    vectors = vectors_of(live, SECRET)
    done = erase(secret)
    assert holders([SECRET, *vectors], live) == [] and (done["version"], done["pruned"]) == (1, {})
    assert any("--abandoned-after 0" in place for place in done["not_reached"])


@pytest.mark.parametrize("step", range(0, 22, 2))
def test_an_erase_that_is_cut_short_is_finished_by_the_next(live, secret, step, monkeypatch):
    fscil("submit", secret.parents[1])
    learn()
    with dying_at(step, monkeypatch):
        invoke("erase", secret, "--local", "--yes")
    assert fscil("verify")["ok"] and fscil("predict", secret.with_name("0.png"))[0]["label"] == "cyan"
    assert erase(secret)["version"] == 3
    assert holders([SECRET], live) == [] and fscil("verify")["ok"] and learn()["version"] == 3


@pytest.mark.parametrize("stream", ["default", "sdc"])
def test_erasing_from_a_store_of_format_1(store, tmp_path, stream):
    shutil.copytree(FIXTURE / "store", store)
    (queued,) = store.glob("streams/default/inbox/more/*.parquet")
    image = pq.read_table(queued)["image"][0]["bytes"].as_py()
    done = erase(write(tmp_path, {"image.png": image}) / "image.png", "--stream", stream)
    assert holders([image], store) == [] and len(done["pruned"]) == 5 and fscil("verify")["ok"]
    fscil("rollback", 1, "--stream", stream)
    assert len(fscil("predict", FIXTURE / "probes", "--stream", stream)) == 3


def test_what_cannot_be_undone_asks_first(live, secret, monkeypatch):
    fscil("submit", secret.parents[1])
    learn()
    before = every_file(live)
    for command in (("erase", secret, "--local"), ("prune", "--keep", 1)):
        for answer in ("", "n\n"):
            monkeypatch.setattr("sys.stdin", io.StringIO(answer))
            assert "--yes" in refusal(*command)
    assert every_file(live) == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert fscil("prune", "--keep", 1)["pruned"] == [1]


def test_an_erase_that_finds_nothing_or_would_leave_no_class_changes_nothing(live, secret, tmp_path):
    before = every_file(live)
    assert "no copy of" in refusal("erase", secret, "--yes") and "does not exist" in refusal("erase", "nowhere.png")
    assert "no class" in refusal("erase", write(tmp_path / "all", files(BASE, 20)), "--yes")
    assert every_file(live) == before


def test_pruning_frees_old_models_and_leaves_edits_possible(any_store, tmp_path, monkeypatch):
    stream = api.create_stream(TINY, any_store)
    for number, names in enumerate((BASE, ["cyan"], ["white"], ["yellow"])):
        stream.learn(write(tmp_path / f"batch{number}", files(names, 10)))
    before = answers(stream, tmp_path / "batch1", version=3)
    done = stream.prune(2)
    assert done.pruned == [1, 2] and done.freed_bytes > 0 and stream.prune(2).pruned == []
    assert [entry.version for entry in stream.status().history if entry.pruned] == [1, 2]
    assert "The nearest that remain: 0, 3, 4" in refusal(
        "predict", tmp_path / "batch1", "--version=2", "--store", any_store
    )
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "empty"))
    assert stream.withdraw("batch1").exact and fscil("verify", "--store", any_store)["ok"]
    stream.rollback(3)
    assert_same_answers(answers(stream, tmp_path / "batch1"), before, tolerance=1e-4)


def test_retention_prunes_without_being_asked(live):
    fscil("set", "live.keep_versions=2")
    sizes = []
    for number in range(5):
        drop(live, f"batch{number}", files(["cyan"], 1, start=number))
        learn()
        sizes.append(len(list(live.glob("blobs/*.safetensors"))))
    assert [entry["version"] for entry in fscil("status")["history"] if not entry["pruned"]] == [0, 6, 7]
    assert sizes[-1] <= sizes[1] and os.listdir(live / "streams/default/pruned") == ["1-5"] and fscil("verify")["ok"]


def test_a_rollback_never_brings_back_a_stricter_retention(live):
    fscil("set", "live.keep_versions=2")
    for value in ("null", "null", "null"):
        fscil("set", f"live.keep_versions={value}")
    fscil("rollback", 2)
    fscil("set", "live.max_loss=5")
    assert not any(entry["pruned"] for entry in fscil("status")["history"])


def test_looking_for_copies_follows_no_table_out_of_an_inbox(live, secret):
    api.open_stream(live).learn(secret.parents[1])
    drop(live, "table", {"labels.csv": f"path,label\n{secret},cyan\n".encode().ljust(len(SECRET), b"\n")})
    assert "labels.csv" not in str(erase(secret)["not_reached"])
