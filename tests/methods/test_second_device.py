"""Every method, on a device whose tensors are not the CPU's."""

from dataclasses import replace

import pytest
import torch

from fscil.config import override
from fscil.engine import Engine
from fscil.engine.device import Device
from tests.support.commands import fscil
from tests.support.second_device import SECOND, second_device
from tests.support.streams import benchmarked


@pytest.fixture
def device(monkeypatch, tmp_path):
    detect = Device.detect
    monkeypatch.setattr(Device, "detect", lambda settings: replace(detect(settings), where=SECOND))
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    with second_device() as rules:
        yield rules


def test_the_stand_in_refuses_what_cuda_does(device):
    there, here = torch.ones(2).to(SECOND) * 2, torch.ones(2)
    for mistake in (lambda: there + here, there.numpy, lambda: here[there > 0], lambda: torch.cat([here, there])):
        with pytest.raises(AssertionError):
            mistake()
    assert (there[here > 0].cpu() + here).numpy().tolist() == [3, 3]


def test_learning_predicting_and_reporting(config, device, colours, store, tmp_path):
    assert benchmarked(override(config, {"engine.precision": "bf16"}), colours, store)[-1].metrics.accuracy > 70
    assert {row["label"] for row in fscil("predict", colours / "red")} == {"red"}
    if config.method.name == "dem_vit":
        assert fscil("report", "-o", tmp_path / "report")["unknown_detection"]


@pytest.mark.parametrize("config", ["dem_vit", "sdc", "dem_sdc"], indirect=True)
def test_a_training_step_does_not_wait_for_the_device(config, device, colours, store, monkeypatch):
    waits, train = [], Engine.train

    def counted(*arguments):
        before = device.waits
        train(*arguments)
        waits.append(device.waits - before)

    monkeypatch.setattr(Engine, "train", counted)
    steps = {"method.schedule.epochs": 1, "method.schedule.batch_size": 4, "method.schedule.max_steps": 8}
    benchmarked(override(config, {**steps, "protocol.sessions": 2}), colours, store)
    assert waits[0] == 2  # after the first step and the last
