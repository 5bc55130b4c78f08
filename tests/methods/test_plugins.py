"""A method written from the docs alone, which takes no care of storing, calibrating or checkpoints."""

import pytest
import torch
from torch.nn import functional as F

import fscil as api
from fscil.config.methods import Augmentation, Schedule
from fscil.methods import METHODS, Method
from fscil.methods.base import Objective
from tests.support.images import TINY, files, write
from tests.support.streams import BASE


class Plain(Method):
    steps = [0, 0]

    def __init__(self, config, backbones, text_width):
        super().__init__(config, backbones, text_width)
        self.register_buffer("means", torch.zeros(0, self.backbone.width))
        self.counts = torch.nn.Embedding(0, 1)  # grows by being replaced
        self.probe = torch.nn.Linear(3, 1)

    def expand(self, session, new_classes):
        self.counts = torch.nn.Embedding(self.counts.weight.shape[0] + new_classes, 1)

    def learn(self, batch, engine):
        for run in range(0 if batch.session else 2):

            def loss(images, targets, run=run):
                self.steps[run] += 1
                return self.probe(images.mean((2, 3)))[:, 0].square()

            engine.train(Objective(self, loss), batch.training_spec(32, Schedule(epochs=2), Augmentation()))
        features = F.normalize(self.embed(batch.images, engine)[:, : self.backbone.width])
        new = range(len(batch.classes))[batch.new]
        self.means = torch.cat([self.means, torch.stack([features[batch.labels == label].mean(0) for label in new])])

    def classify(self, features):
        return F.normalize(features[:, : self.backbone.width]) @ F.normalize(self.means).T


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "prototype", Plain)
    monkeypatch.setattr(Plain, "steps", [0, 0])
    stream = api.create_stream(TINY, tmp_path / "store", overrides={"method.name": "prototype"})
    stream.learn(write(tmp_path / "base", files(BASE, 20)))
    return stream


def test_each_of_its_trainings_runs_and_leaves_no_checkpoint(stream, tmp_path):
    assert Plain.steps == [2, 2] and not list(tmp_path.glob("store/checkpoints/*"))


def test_it_flags_unknown_images(stream, tmp_path):
    assert all(found.unknown for found in stream.predict(write(tmp_path / "new", files(["white"]))))


def test_its_state_is_stored_whatever_holds_it_and_its_edits_replay(stream, tmp_path):
    for name in ("cyan", "white"):
        stream.learn(write(tmp_path / name, files([name])))
    stream.prune(1)
    stream.withdraw("cyan")
    assert {found.label for found in stream.predict(tmp_path / "white", tmp_path / "base")} == {*BASE, "white"}
    with pytest.raises(api.FscilError, match="cannot take an edit to the images of its base batch"):
        stream.remove_class("red")
