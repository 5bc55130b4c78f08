"""What holds for every method."""

from functools import partial

import pytest
import torch

from fscil.config import override
from fscil.engine.device import Device
from fscil.session import state
from fscil.store.blobs import Blobs
from fscil.store.objects import Store
from tests.support.commands import fscil
from tests.support.images import files, write
from tests.support.streams import benchmarked, log_of


def restored(commit, folder):
    return state.restore(commit.config, commit.model, Blobs(Store(str(folder))), Device.detect(commit.config.engine))


def test_a_stored_model_has_the_state_that_its_session_ended_with(config, colours, tmp_path, monkeypatch):
    ended, save = [], state.save
    monkeypatch.setattr(state, "save", lambda method, *rest: ended.append(method) or save(method, *rest))
    commits = benchmarked(config, colours, tmp_path)
    assert commits[-1].metrics.accuracy > 70
    for method, commit in zip(ended, commits, strict=True):
        torch.testing.assert_close(restored(commit, tmp_path).state_dict(), method.state_dict(), atol=0, rtol=0)


def test_frozen_parts_stay_bit_identical_and_the_rest_learns(config, colours, tmp_path, monkeypatch):
    """On the live tensors: a backbone's blob keeps its name even if the weights in memory change."""
    states, save = [], state.save

    def recording(method, *rest):
        states.append({key: value.clone() for key, value in method.state_dict().items()})
        return save(method, *rest)

    monkeypatch.setattr(state, "save", recording)
    benchmarked(config, colours, tmp_path)
    base, second, last = states
    name = config.method.name
    frozen = ("backbone.", "companion.", "head.static.", "projectors.static.", *["adapter."] * (name == "dem_sdc"))
    assert [key for key in base if key.startswith(frozen) and not base[key].equal(last[key])] == []
    for key in {"dem_sdc": ["top.up"], "dem_vit": ["adapter.experts.0.up"]}.get(name, []):
        assert second[key].shape == last[key].shape and not second[key].equal(last[key])
        assert len(last[key]) > len(base[key])
    for part in {"dem_sdc": ["projectors"], "sdc": ["head"]}.get(name, []):
        assert not last[f"{part}.static.layers.3.weight"].equal(last[f"{part}.dynamic.layers.3.weight"])


def test_incremental_settings_do_not_touch_the_base(config, colours, tmp_path):
    changes = {"protocol.shots": 1}
    if hasattr(config.method, "incremental"):
        changes["method.incremental.schedule.lr"] = 1e-5
    one, other = (
        benchmarked(config, colours, tmp_path / "one"),
        benchmarked(override(config, changes), colours, tmp_path / "other"),
    )
    assert one[0].model == other[0].model and one[1].model != other[1].model


def test_a_batch_may_hold_only_known_classes_or_a_description(config, colours, store, tmp_path):
    before = benchmarked(config, colours, store)[-1].model.parts
    fscil("submit", write(tmp_path / "more", files(["red"], 1, start=50) | {"red/description.txt": b"bright red"}))
    assert fscil("learn", "--local")["version"] == 4
    after = log_of(store).head().model.parts
    assert after != before
    assert "text" not in after or after["text"] != before["text"]


def test_a_batch_of_only_test_images_is_only_evaluated(config, colours, store, tmp_path):
    before = benchmarked(config, colours, store)[-1]
    fscil("submit", write(tmp_path / "more/test", files(["red"], 2, start=50)).parent)
    fscil("learn", "--local")
    after = log_of(store).head()
    assert (after.version, after.model.parts, after.metrics.experts) == (4, before.model.parts, before.metrics.experts)
    assert after.model.answers != before.model.answers


@pytest.mark.parametrize("config", ["dem_sdc"], indirect=True)
def test_bf16_stays_close_to_fp32(config, colours, tmp_path):
    exact, fast = (
        benchmarked(override(config, {"engine.precision": kind}), colours, tmp_path / kind) for kind in ("fp32", "bf16")
    )
    assert fast[-1].metrics.device.endswith("bf16") and fast[-1].metrics.accuracy == exact[-1].metrics.accuracy


@pytest.mark.parametrize("config", ["dem_vit", "sdc", "dem_sdc"], indirect=True)
def test_compiling_gives_whole_graphs_and_the_same_model(config, colours, tmp_path, monkeypatch):
    """Traced as for a GPU, but without generating kernels."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    monkeypatch.setattr(Device, "images_per_pass", lambda *_, training: 16 if training else 4)
    torch.compiler.reset()
    config = override(
        config, {"protocol.sessions": 2, **({"method.views": 1} if config.method.name == "dem_sdc" else {})}
    )
    eager = benchmarked(config, colours, tmp_path / "eager")
    with torch._dynamo.config.patch(recompile_limit=64):
        compiled = benchmarked(override(config, {"engine.compile": True}), colours, tmp_path / "compiled")
    assert compiled[-1].model.parts == eager[-1].model.parts
