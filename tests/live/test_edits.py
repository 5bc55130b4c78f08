import shutil

import pytest
import rasterio

import fscil as api
from tests.sources.test_sources import under
from tests.support.commands import fscil, invoke, refusal
from tests.support.images import TINY, files, geotiff, pixels, write
from tests.support.streams import BASE, answers, batches, drop, encoded_images, every_file, log_of


def learn():
    return fscil("learn", "--local")


def edit(*arguments):
    return fscil(*arguments, "--local")


def classes():
    return {row["name"]: (row["number"], row["images"]) for row in fscil("class", "list")}


@pytest.fixture
def taught(live):
    """Version 3, with cyan from the batch `one` and white from `two`."""
    drop(live, "one", files(["cyan"]) | under("test/", files(["cyan"], 2, start=50)))
    drop(live, "two", files(["white"]))
    learn()
    return live


@pytest.fixture
def probes(tmp_path):
    return write(tmp_path / "probes", files([*BASE, "cyan", "white"], 1, start=99))


def test_the_class_list(taught):
    assert classes() == {"blue": (1, 20), "green": (2, 20), "red": (3, 20), "cyan": (4, 7), "white": (5, 5)}
    assert "cyan" in invoke("class", "list")[1]


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (("class", "rename", "CYAN", "Sky blue"), {"Sky blue": (4, 7), "white": (5, 5)}),
        (("class", "merge", "cyan", "white"), {"white": (5, 12)}),
        (("class", "remove", "cyan"), {"white": (5, 5)}),
        (("withdraw", "one"), {"white": (5, 5)}),
    ],
)
def test_an_edit_makes_one_version_encodes_nothing_and_can_be_rolled_back(
    taught, probes, arguments, left, tmp_path, monkeypatch
):
    stream = api.open_stream(taught)
    before, listed = answers(stream, probes), classes()
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "another machine"))
    encoded = encoded_images(monkeypatch)
    done = edit(*arguments)
    assert (done["version"], done["exact"], encoded) == (4, True, [])
    assert {name: row for name, row in classes().items() if name not in BASE} == left
    assert set(answers(stream, probes)[0]) == {*BASE, *left}
    status = learn()
    assert status["version"] == 4 and "cyan" not in status["metrics"]["per_class"]
    fscil("rollback", 3)
    assert (answers(stream, probes), classes(), learn()["version"]) == (before, listed, 5)


def test_a_removed_class_counts_in_no_metric(taught):
    metrics = edit("class", "remove", "red")["metrics"]
    assert set(metrics["per_class"]) == {"blue", "green", "cyan"} and metrics["forgetting"]["images"] == 4 + 4 + 2
    assert (metrics["classes"], metrics["accuracy"]) == (4, 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("class", "rename", "cyann", "x"), "no class 'cyann'. The nearest: 'cyan'"),
        (("class", "rename", "cyan", "WHITE"), "already in use, by the class 'white'"),
        (("class", "rename", "cyan", "cyan"), "already in use"),
        (("class", "rename", "cyan", " "), "1 to 200 characters"),
        (("class", "merge", "cyan", "wite"), "The nearest: 'white'"),
        (("class", "merge", "cyan", "Cyan"), "the same class"),
        (("class", "remove", "gren"), "The nearest: 'green'"),
        (("withdraw", "twoo"), "no batch 'twoo'. The nearest: 'two'"),
        (("set", "live.max_los=5"), "did you mean live.max_loss"),
        (("set", "live.max_loss=500"), "less than or equal to 100"),
        (("set", "method.views=1"), "fixed by `init`"),
        (("set", "live.max_loss"), "KEY=VALUE"),
    ],
)
def test_a_wrong_edit_is_refused_before_anything_starts_and_changes_nothing(taught, arguments, message):
    before = every_file(taught)
    assert message in refusal(*arguments)
    assert every_file(taught) == before


def test_the_last_class_stays(live, probes):
    edit("class", "remove", "red")
    edit("class", "merge", "green", "blue")
    assert {row["label"] for row in fscil("predict", probes)} == {"blue"}
    assert "no class" in refusal("class", "remove", "blue") and "no class" in refusal("withdraw", "base")


def test_a_former_name_leads_to_the_class_with_a_notice(taught, tmp_path):
    edit("class", "rename", "cyan", "sky")
    edit("class", "merge", "white", "sky")
    assert "It is now 'sky'" in refusal("class", "remove", "cyan")
    queued = fscil("submit", write(tmp_path / "three", files({"Cyan": "cyan", "white": "white"}, 2, start=20)))
    notices = learn()["outcomes"][0]["notices"]
    assert notices == queued["notices"] and all("former name of the class 'sky'" in text for text in notices)
    assert classes()["sky"] == (4, 16) and fscil("class", "list")[-1]["former_names"] == ["cyan", "white"]


def test_two_classes_can_swap_names(taught, probes):
    for old, new in (("cyan", "spare"), ("white", "cyan"), ("spare", "white")):
        edit("class", "rename", old, new)
    for path in taught.glob("streams/default/inbox/*/*/*.png"):
        path.touch()
    assert learn()["version"] == 6 and fscil("predict", probes / "white")[0]["label"] == "cyan"


def test_numbers_are_never_reused(taught, tmp_path):
    fscil("rollback", 1)
    drop(taught, "three", files(["yellow"]))
    learn()
    edit("class", "remove", "yellow")
    drop(taught, "four", files(["yellow"], start=10))
    fscil("requeue", "two")
    learn()
    assert {name: row for name, row in classes().items() if name not in BASE} == {"white": (5, 5), "yellow": (7, 5)}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}
    scene = write(tmp_path, {"scene.tif": geotiff(pixels("yellow", 99).transpose(2, 0, 1), **place)}) / "scene.tif"
    fscil("predict", scene, "--tile", 32, "-o", tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as found:
        assert (found.read(1).item(), found.tags()["class_7"]) == (7, "yellow")


def test_a_correction_by_submit_can_be_withdrawn_or_overruled(live, tmp_path):
    fscil("submit", write(tmp_path / "wrong", files({"yellow": "cyan"})))
    learn()
    queued = fscil("submit", write(tmp_path / "fix", files(["cyan"], 3)))
    assert (queued["images"], queued["corrections"]) == (0, 3)
    assert "corrected to 'cyan'" in learn()["outcomes"][0]["notices"][0]
    assert (classes()["yellow"], classes()["cyan"]) == ((4, 2), (5, 3))
    edit("withdraw", "wrong")
    assert "yellow" not in classes() and classes()["cyan"] == (5, 3)  # the correction sent those images too
    fscil("rollback", 3)
    fscil("submit", tmp_path / "wrong")
    again = batches(learn())[-1]
    assert classes()["yellow"] == (4, 5) and "cyan" not in classes()
    edit("withdraw", again)
    assert classes()["cyan"] == (5, 3)


def test_moving_a_file_in_the_inbox_corrects_it_and_touching_one_undoes_no_edit(taught):
    inbox = taught / "streams/default/inbox"
    edit("class", "remove", "cyan")
    drop(taught, "fix", files({"yellow": "white"}, 2))
    learn()
    for path in inbox.glob("*/*/*.png"):
        path.touch()
    drop(taught, "one", {}), drop(taught, "two", {}), drop(taught, "fix", {}), drop(taught, "base", {})
    assert learn()["version"] == 5
    shutil.move(inbox / "two/white/4.png", (inbox / "two/yellow").mkdir() or inbox / "two/yellow")
    drop(taught, "two", {})
    assert learn()["version"] == 6
    assert {name: row for name, row in classes().items() if name not in BASE} == {"white": (5, 2), "yellow": (6, 3)}


def test_a_held_out_image_stays_held_out_when_it_is_corrected(taught):
    drop(taught, "fix", files({"white": "cyan"}, 2, start=50))
    learn()
    assert [(row["images"], row["held_out"]) for row in fscil("class", "list")[3:]] == [(5, 0), (7, 2)]


def test_a_description_alone_is_learned(taught):
    drop(taught, "words", files(["white"], 1) | {"white/description.txt": b"like snow"})
    learn()
    assert fscil("class", "list")[-1]["description"] == "like snow"
    edit("withdraw", "words")
    assert fscil("class", "list")[-1]["description"] is None


def test_a_withdrawn_batch_stays_out_until_it_is_requeued(taught):
    drop(taught, "waiting", files(["yellow"]))
    edit("withdraw", "waiting")
    edit("withdraw", "one")
    assert learn()["withdrawn"] == ["one", "waiting"] and "already" in refusal("withdraw", "one")
    fscil("requeue", "one")
    learn()
    assert classes()["cyan"] == (4, 7) and "yellow" not in classes()


def test_the_gate_holds_a_harmful_edit_unless_forced(live):
    drop(live, "wrong", files({"x": "red", "y": "green", "z": "blue"}, 9, start=100))
    drop(live, "right", {})
    learn()
    fscil("accept", "wrong")
    learn()
    drop(live, "right", files(BASE, 9, start=100))
    assert learn()["metrics"]["accuracy"] == 100
    assert "--force" in refusal("withdraw", "right", "--local") and fscil("status")["version"] == 3
    assert edit("withdraw", "right", "--force")["version"] == 4
    assert fscil("set", "live.quiet_seconds=1")["version"] == 5  # the gate does not judge that loss again


def test_set_changes_the_policy_and_the_runtime(live):
    model = log_of(live).head().model
    assert fscil("set", "live.max_loss=100", "engine.precision=bf16")["version"] == 2
    assert log_of(live).head().model == model and fscil("init", TINY)["version"] == 2
    drop(live, "poison", files({"x": "red", "y": "green", "z": "blue"}, 9, start=100))
    status = learn()
    assert status["version"] == 3 and status["metrics"]["device"].endswith("bf16")
    fscil("rollback", 1)
    assert fscil("status")["settings"]["live.max_loss"] == 10
    edit("set", "live.max_holdout_images=1")
    assert [row["held_out"] for row in fscil("class", "list")] == [1, 1, 1]


def test_the_runtime_of_a_process_overrides_the_streams(live, monkeypatch):
    drop(live, "one", files(["cyan"]))
    monkeypatch.setenv("FSCIL_PRECISION", "half")
    assert "FSCIL_PRECISION" in refusal("learn", "--local")
    monkeypatch.setenv("FSCIL_PRECISION", "bf16")
    assert learn()["metrics"]["device"].endswith("bf16")


def test_the_policy_can_be_set_before_the_base(store):
    fscil("init", TINY)
    fscil("set", "live.holdout=0.5")
    drop(store, "base", files(BASE, 10))
    assert learn()["version"] == 2 and [row["held_out"] for row in fscil("class", "list")] == [5, 5, 5]


def test_an_edit_that_loses_a_race_is_made_on_the_new_head(taught, monkeypatch):
    from fscil.session import runner

    real, rivals = runner.run_here, [lambda: api.open_stream(taught).remove_class("white")]
    monkeypatch.setattr(runner, "run_here", lambda job: (rivals and rivals.pop()(), real(job))[1])
    assert edit("class", "rename", "cyan", "sky")["version"] == 5
    assert set(classes()) == {*BASE, "sky"}


def test_reports_and_exports_follow_edits(taught, tmp_path):
    edit("class", "merge", "green", "blue")
    edit("withdraw", "two")
    fscil("prune", "--keep", 1, "--yes")
    assert fscil("report", "-o", tmp_path / "report")["unknown_detection"] is None
    exported = fscil("export", "-o", tmp_path / "m.onnx")
    assert dict(zip(exported["classes"], exported["numbers"], strict=True)) == {"blue": 1, "red": 3, "cyan": 4}
