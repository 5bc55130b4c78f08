import pytest

from fscil.session import runner
from tests.support.commands import fscil, invoke, refusal, sets
from tests.support.images import COLOURS, TINY, files, real_data, write
from tests.support.streams import log_of


@pytest.fixture
def run(store, colours):
    return ("run", TINY, "--data", colours, "--local")


def test_the_table_and_its_json(run, any_store):
    result = fscil(*run, "--store", any_store)
    assert [session["classes"] for session in result["sessions"]] == [4, 5, 6, 7, 8]
    assert result["average_accuracy"] > 90 and result["sessions"][0]["novel_accuracy"] is None
    assert f"Average accuracy {result['average_accuracy']:.2f}" in invoke(*run, "--store", any_store)[1]
    assert fscil("status", "--store", any_store)["version"] == 5


def test_an_interrupted_run_goes_on_from_its_last_commit(run, store, tmp_path, monkeypatch):
    whole = fscil(*run, "--store", tmp_path / "whole")["stream"]
    names, real = [], runner.run_here

    def interrupted_once(job):
        names.append(job.draft.batch)
        if len(names) == 3:
            raise KeyboardInterrupt
        return real(job)

    monkeypatch.setattr(runner, "run_here", interrupted_once)
    assert invoke(*run)[0] == 130
    assert "unfinished benchmark" in refusal("learn", "--local")
    fscil(*run)
    assert [name[-1] for name in names] == list("012234")
    assert log_of(store, whole).head().model == log_of(tmp_path / "whole", whole).head().model


def test_another_config_or_data_on_a_stream_is_refused(run, tmp_path):
    fscil(*run, "--stream", "mine")
    assert "protocol.shots (5 → 1)" in refusal(*run, "--stream", "mine", "--set", "protocol.shots=1")
    assert "different data" in refusal(
        *run, "--stream", "mine", "--data", write(tmp_path / "other", files(COLOURS, 14))
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"protocol.base_classes": 8}, "Too few classes: the data has 8"),
        ({"protocol.shots": 13}, "Too few shots: the class 'purple' has 12"),
        ({"backbone.name": "vit_smol"}, "Unknown backbone 'vit_smol'"),
        ({"backbone.name": "vit_base_patch16_224", "backbone.pretrained": True}, "Did you mean vit_base_patch16_224."),
        ({"backbone.name": "resnet12"}, "plain Vision Transformer"),
        ({"backbone.size": 40}, "multiple of 16"),
        ({"method.experts.layers": [6]}, "0 to 5"),
        ({"method.schedule.lr": 1e30}, "loss is not finite"),
    ],
)
def test_a_mistake_is_named_and_commits_nothing(run, store, changes, message):
    assert message in refusal(*run, *sets(changes))
    assert not (store / "streams").exists()


def test_missing_or_damaged_data_is_named(run, tmp_path):
    assert "nowhere does not exist" in refusal(*run, "--data", tmp_path / "nowhere")
    assert "Pass --data" in refusal("run", TINY, "--local")
    broken = {path: data[:200] for path, data in files(["yellow"], 15, start=15).items()}
    message = refusal(*run, "--data", write(tmp_path / "data", files(COLOURS, 15) | broken))
    assert all(f"{path} is truncated" in message for path in broken)  # whether or not the draw picked it


def test_a_missing_test_folder_shifts_no_label(run, tmp_path):
    write(tmp_path / "data/train", files(COLOURS, 10))
    write(tmp_path / "data/test", files([name for name in COLOURS if name != "blue"], 3, start=10))
    last = fscil(*run, "--data", tmp_path / "data")["sessions"][-1]
    assert last["accuracy"] > 90 and "blue" not in last["per_class"]


def test_grouping_and_order_of_sessions_hardly_matter(run, store):
    growth = {"method.incremental.growth.interval": 1, "method.incremental.growth.max_experts": 3}
    variants = ({"protocol.ways": 1}, {"protocol.ways": 4}, {"protocol.order": "random-novel"})
    lasts = [fscil(*run, *sets(growth | changes))["sessions"][-1] for changes in variants]
    assert all((last["per_class"], last["experts"]) == (lasts[0]["per_class"], 3) for last in lasts)


def test_quick_beats_prototypes_on_real_images(store):
    small = {"protocol.base_classes": 5, "protocol.ways": 4, "protocol.sessions": 1, "protocol.max_train_images": 20}
    small |= {"protocol.validation": True, "backbone.size": 70}
    command = ("run", "quick", "--data", real_data("ucm"), "--local", *sets(small))
    ours, baseline = fscil(*command), fscil(*command, "--set", "method.name=prototype")
    assert ours["average_accuracy"] > max(80, baseline["average_accuracy"])
