"""What holds for every method."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from fscil.config import override
from fscil.engine.device import Device
from fscil.session import state
from fscil.store.blobs import Blobs
from fscil.store.objects import Store
from tests.support.commands import fscil
from tests.support.images import files, write
from tests.support.streams import benchmarked, log_of


def test_reloading_after_each_session_changes_nothing(config, colours, tmp_path, monkeypatch):
    config = config.for_base()  # the model that stays in memory keeps the settings it was built with
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "first"))  # features from other batches differ in the last bit
    reloaded = benchmarked(config, colours, tmp_path / "reloaded")
    assert reloaded[-1].metrics.accuracy > 70

    kept, save = [], state.save
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(state, "save", lambda method, *rest: kept.append(method) or save(method, *rest))
    monkeypatch.setattr(state, "restore", lambda *_: kept[-1])
    uninterrupted = benchmarked(config, colours, tmp_path / "uninterrupted")
    assert [commit.model for commit in uninterrupted] == [commit.model for commit in reloaded]


def test_frozen_parts_stay_bit_identical_and_the_rest_learns(config, colours, tmp_path):
    base, second, last = (commit.model.parts for commit in benchmarked(config, colours, tmp_path))
    blobs, name = Blobs(Store(str(tmp_path))), config.method.name
    frozen = {"backbone", "companion", *(["adapter"] if name == "dem_sdc" else [])} & base.keys()
    assert all(base[part] == last[part] for part in frozen)
    for part in {"dem_sdc": ["top"], "dem_vit": ["adapter"]}.get(name, []):
        assert second[part] != last[part]  # no expert is added in that session, so this is training
    for part in {"dem_sdc": ["projectors"], "sdc": ["head"]}.get(name, []):
        first, final = (load_file(blobs.fetch(parts[part])) for parts in (base, last))
        assert all(torch.equal(first[key], final[key]) for key in first if key.startswith("static."))
        assert not torch.equal(final["static.layers.3.weight"], final["dynamic.layers.3.weight"])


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
    assert after["memory"] != before["memory"]
    assert "text" not in after or after["text"] != before["text"]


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
