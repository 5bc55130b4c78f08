import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fscil.heads.confidence import Confidence
from fscil.heads.discriminant import ridge_weights
from fscil.heads.folds import folds, held_out, whitened_cosines
from fscil.heads.memory import KEPT, MomentMemory, PrototypeMemory


def draw(sizes, seed=0, width=6):
    torch.manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = labels[torch.randperm(len(labels))]
    return 2 * torch.randn(len(sizes), width)[labels] + torch.randn(len(labels), width), labels


def remembered(features, labels):
    return MomentMemory.of(features, labels, torch.ones_like(labels, dtype=torch.bool))


def refit(features, labels, penalty=1e-3):
    """Weighted least squares on the images themselves."""
    counts = torch.bincount(labels)
    roots = (counts[labels] * len(counts)).double().rsqrt()[:, None]
    inputs = torch.cat([roots * features, penalty**0.5 * torch.eye(features.shape[1])])
    outputs = torch.cat([roots * torch.nn.functional.one_hot(labels), torch.zeros(features.shape[1], len(counts))])
    return torch.linalg.lstsq(inputs, outputs).solution.T.float()


def test_prototypes_are_class_means_however_the_images_arrive():  # SDC Eq. 5
    memory = PrototypeMemory(2)
    memory.grow(2)
    memory.add(torch.tensor([[1.0, 0], [3, 2], [5, 5]]), torch.tensor([0, 0, 1]))
    memory.add(torch.tensor([[8.0, 4]]), torch.tensor([0]))
    assert memory.means.tolist() == [[4, 2], [5, 5]]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 99))
def test_ridge_from_the_memory_equals_a_refit(sizes, seed):
    features, labels = draw([*sizes, 9], seed)
    torch.testing.assert_close(
        ridge_weights(remembered(features, labels).moments, 1e-3), refit(features, labels), atol=1e-3, rtol=1e-3
    )


@given(st.lists(st.integers(1, 4 * KEPT), min_size=2, max_size=6), st.integers(0, 99))
def test_moments_do_not_depend_on_the_order_of_the_images(sizes, seed):
    features, labels = draw(sizes, seed)
    backwards = remembered(features.flip(0), labels.flip(0))
    torch.testing.assert_close(backwards.moments, remembered(features, labels).moments)


def test_calibration_on_many_classes_holds_out_images_of_each():
    memory = remembered(*draw([KEPT] * 201))
    held = torch.cat([memory.owners[fold] for fold in held_out(memory)])
    assert len(held) <= 2000 and len(held.unique()) == 201


def test_a_fold_knows_nothing_of_its_probes():
    features, labels = draw([30, 5, 1])
    for index, fold in enumerate(folds(remembered(features, labels))):
        is_probe = (features[:, None] == fold.probes).all(2).any(1)
        other = list(folds(remembered(features + 9 * is_probe[:, None], labels)))[index]
        torch.testing.assert_close(fold.moments, other.moments)
        assert 2 not in fold.labels


def test_confidence_recovers_the_true_scale_and_flags_one_in_twenty():
    torch.manual_seed(0)
    scores, confidence = torch.randn(4000, 5) / 10, Confidence()
    confidence.fit(scores, torch.multinomial((25 * scores).softmax(1), 1)[:, 0])
    assert float(confidence.scale) == pytest.approx(25, rel=0.1)
    assert float((scores.amax(1) < confidence.threshold).float().mean()) == pytest.approx(0.05, abs=0.002)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=4), st.sampled_from([6, 128]), st.integers(0, 99))
def test_whitened_cosines_equal_each_folds_own_inverse(sizes, width, seed):
    """At the greater width they come from a condensed memory."""
    memory, floor = remembered(*draw([*sizes, 4], seed, width)), 0.3
    expected = []
    for probes, _, moments in folds(memory):
        deviations = torch.cat([probes, moments.means]) - moments.means.mean(0)
        products = deviations @ torch.linalg.inv(moments.covariance + floor * torch.eye(width)) @ deviations.T
        lengths = products.diagonal().sqrt()
        expected.append((products / lengths / lengths[:, None])[: len(probes), len(probes) :])
    torch.testing.assert_close(whitened_cosines(memory, [floor])[0], torch.cat(expected), atol=2e-4, rtol=0)
