import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fscil.config.experiment import EngineSettings
from fscil.config.methods import Augmentation, Schedule
from fscil.engine import Engine, augment
from fscil.engine.checkpoint import Checkpoint
from fscil.engine.device import Device
from fscil.engine.encoder import Encoder
from fscil.engine.training import TrainingSpec, _passes
from fscil.errors import Outage
from fscil.store.objects import Store
from tests.support.commands import fscil, wait_for
from tests.support.images import TINY

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 8, 8, 3), np.uint8)
MIXING = Augmentation(mixup=0.4, cutmix=0.4, rotate=10, contrast=0.2)
SPEC = TrainingSpec(PIXELS, torch.arange(21) % 3, torch.arange(21), 3, 8, Schedule(epochs=4, batch_size=9), MIXING)


class Linear(torch.nn.Module):
    def __init__(self, fails_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.calls, self.fails_at = torch.nn.Linear(192, 3), 0, fails_at

    def forward(self, images, targets):
        self.calls += 1
        if self.calls == self.fails_at:
            raise KeyboardInterrupt
        return torch.nn.functional.cross_entropy(self.layer(images.flatten(1)), targets, reduction="none")


def trained(objective, checkpoint=None):
    Engine(EngineSettings(precision="fp32"), 0, checkpoint).train(objective, SPEC)
    return objective.layer.weight


def test_resuming_repeats_only_the_broken_epoch(tmp_path):
    checkpoint, resumed = Checkpoint(Store(str(tmp_path)), "key"), Linear()
    with pytest.raises(KeyboardInterrupt):
        trained(Linear(fails_at=8), checkpoint)
    assert torch.equal(trained(resumed, checkpoint), trained(Linear()))
    assert resumed.calls == 6


def test_a_slow_store_does_not_hold_training_up_and_ends_with_the_last_epoch(tmp_path, monkeypatch):
    checkpoint, objective, write, writes = Checkpoint(Store(str(tmp_path)), "key"), Linear(), Store.write, []

    def slow(store, key, data):
        wait_for(lambda: objective.calls == 12)
        writes.append(write(store, key, data))

    monkeypatch.setattr(Store, "write", slow)
    weights, resumed = trained(objective, checkpoint), Linear()
    assert len(writes) < 4
    assert torch.equal(trained(resumed, checkpoint), weights) and resumed.calls == 0


def test_a_checkpoint_that_cannot_be_written_stops_the_session(tmp_path):
    (tmp_path / "checkpoints").touch()
    checkpoint, module = Checkpoint(Store(str(tmp_path)), "key"), Linear()
    with pytest.raises(Outage), checkpoint.saving(module, torch.optim.SGD(module.parameters())) as save:
        save(1)


def test_a_small_device_accumulates_to_the_same_weights(monkeypatch):
    whole, small = trained(Linear()), Linear()
    monkeypatch.setattr(Device, "images_per_pass", lambda *_, **__: 2)
    torch.testing.assert_close(trained(small), whole)
    assert small.calls == 48


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 20))
def test_ranks_and_passes_cover_a_batch_once_and_keep_pairs_whole(count, workers, pairs):
    devices = [Device(torch.device("cpu"), False, None, rank, workers) for rank in range(workers)]
    passes = [list(_passes(count, device, 2 * pairs)) for device in devices]
    counted = [part for part, weight in itertools.chain(*passes) if weight]
    assert all(passes) and all(part.start % 2 == 0 for part in counted)
    assert [index for part in counted for index in range(count)[part]] == list(range(count))


@given(st.integers(0, 999))
def test_mixed_labels_say_how_much_of_each_image_there_is(seed):
    images, draws = (
        torch.stack([torch.zeros(3, 8, 8), torch.ones(3, 8, 8)]),
        augment.draw(2, torch.Generator().manual_seed(seed)),
    )
    mixed, targets = augment.mix(images, torch.eye(2), draws, MIXING)
    torch.testing.assert_close(mixed.mean((1, 2, 3)), targets[:, 1])


def test_turns_and_flips_are_exact_and_all_occur():
    pixels = torch.from_numpy(PIXELS[:1]).expand(200, -1, -1, -1)
    found = augment.augment(pixels, augment.draw(200, torch.Generator()), Augmentation(min_area=1, turns=True), 8)
    image = augment.to_unit(pixels)[0]
    symmetries = torch.stack([flipped.rot90(turns, (1, 2)) for flipped in (image, image.flip(2)) for turns in range(4)])
    distance, nearest = (found[:, None] - symmetries).abs().amax((2, 3, 4)).min(1)
    assert distance.max() < 1e-4 and len(nearest.unique()) == 8


def test_no_image_is_embedded_twice(store, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path / "cache"))
    sizes, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, pixels: sizes.append(len(pixels)) or call(self, pixels))
    command = ("run", TINY, "--data", colours, "--local")
    fscil(*command, "--set", "method.name=ridge")
    assert sum(sizes) == 4 * 15 + 4 * (5 + 3)
    sizes.clear()
    fscil(*command, "--set", "method.name=prototype", "--set", "protocol.shots=2", "--store", tmp_path / "other")
    assert sizes == []
