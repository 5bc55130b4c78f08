"""How `dem_sdc` weighs its projectors."""

import pytest
import torch

import fscil as api
from fscil.heads.confidence import Confidence, HeldOutScores
from fscil.methods.projected import choose_weight
from tests.support.images import TINY, files, write
from tests.support.streams import BASE


def scores(strength, seed):
    labels = torch.arange(500) % 10
    noise = torch.randn(500, 10, generator=torch.Generator().manual_seed(seed))
    return HeldOutScores(strength * torch.eye(10)[labels] + noise, labels)


def test_projectors_that_add_evidence_get_a_share():
    head = scores(2, seed=0)
    weight, blended = choose_weight(head, scores(2, seed=1).scores.split(100), None)
    assert weight > 0 and (blended.scores.argmax(1) == head.labels).sum() > (head.scores.argmax(1) == head.labels).sum()


@pytest.mark.parametrize("seed", range(1, 11))
def test_projectors_that_add_only_noise_get_none(seed):
    head = scores(2, seed=0)
    assert choose_weight(head, scores(0, seed).scores.split(100), None)[0] == 0


def test_no_further_fold_is_trained_once_there_is_no_promise():
    head = scores(9, seed=0)
    folds = iter(head.scores.split(100))
    assert choose_weight(head, folds, None)[0] == 0 and len(list(folds)) == 4


def test_confidence_is_fitted_on_the_blend_that_is_served(tmp_path, monkeypatch):
    fitted, fit = [], Confidence.fit
    monkeypatch.setattr(Confidence, "fit", lambda self, *held_out: fitted.append(held_out[0]) or fit(self, *held_out))
    for weight in (0, 0.25, 0.5):
        stream = api.create_stream(
            TINY, tmp_path / str(weight), overrides={"method.incremental.projector_weight": weight}
        )
        stream.learn(write(tmp_path / "base", files(BASE, 20)))
        stream.learn(write(tmp_path / "more", files(["cyan"])))
    head, quarter, half = fitted[1::2]
    assert (half - head).abs().max() > 0.01
    torch.testing.assert_close(quarter, (head + half) / 2, atol=1e-3, rtol=0)
