"""A model's name does not fix its weights: a folder can get new ones."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import fscil as api
from fscil.backbones.text import TextEncoder
from fscil.config.methods import Semantics
from tests.support.commands import fscil, refusal, sets
from tests.support.images import TINY, files, write
from tests.support.streams import BASE, log_of


def retrain(folder):
    weights = load_file(folder / "model.safetensors")
    changed = {key: value + 0.05 * torch.randn_like(value) for key, value in weights.items()}
    save_file(changed, folder / "new", metadata={"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


def test_a_run_notices_new_weights(store, colours, siglip, tmp_path):
    folder = shutil.copytree(siglip, tmp_path / "model")
    settings = {"backbone.name": str(folder), "backbone.pretrained": True, "method.name": "ridge", "protocol.ways": 4}
    command = ("run", TINY, "--data", colours, "--local", *sets(settings))
    before = fscil(*command)["stream"]
    retrain(folder)
    after = fscil(*command)["stream"]
    assert log_of(store, before).head().model.parts["backbone"] != log_of(store, after).head().model.parts["backbone"]
    assert "other pretrained weights" in refusal(*command, "--stream", before)


def test_text_vectors_are_cached_by_weights(bert, tmp_path):
    settings = Semantics(model=str(folder := shutil.copytree(bert, tmp_path / "model")))
    before = TextEncoder(settings).prototypes(["red"], {}, True)
    retrain(folder)
    assert not torch.allclose(TextEncoder(settings).prototypes(["red"], {}, True), before)


def test_a_stream_keeps_to_its_text_encoder_and_needs_it_only_for_new_names(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    settings = {"method.semantics.enabled": True, "method.semantics.model": str(folder)}
    stream = api.create_stream(TINY, tmp_path / "store", overrides=settings)
    stream.learn(write(tmp_path / "base", files(BASE, 10)))
    retrain(folder)
    stream.merge_classes("red", "green")
    with pytest.raises(api.FscilError, match="other weights than when this stream began"):
        stream.learn(write(tmp_path / "more", files(["cyan"])))
    assert stream.status().pending == ["more"]
