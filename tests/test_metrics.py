import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fscil import metrics, text
from fscil.records import Metrics


def sessions(accuracies):
    rest = dict.fromkeys(
        ("classes", "parameters", "trainable_parameters", "experts", "seconds", "learning_seconds", "workers"), 1
    )
    return [Metrics(session=n, accuracy=value, device="", **rest) for n, value in enumerate(accuracies)]


@pytest.mark.parametrize(
    ("row", "average", "drop"),
    [
        ([99.99, 99.16, 96.43, 94.44, 93.01, 91.75], 95.80, 8.25),  # DEM-ViT, Table 2
        ([97.73, 95.39, 89.68, 90.29, 89.21, 88.33], 91.77, 9.39),  # Table 3
        ([98.07, 93.31, 87.76, 82.06, 81.14, 78.30], 86.78, 19.77),  # Table 4
        ([83.40, 79.62, 74.31, 70.31, 67.70, 63.45, 61.36, 59.45, 57.05], 68.52, 26.35),  # SDC, Table 1
    ],
)
def test_summary_gives_the_papers_columns(row, average, drop):
    found = metrics.summary(sessions(row))
    assert (found["average_accuracy"], found["performance_drop"]) == pytest.approx((average, drop), abs=0.011)


def test_harmonic_mean():
    assert [metrics.harmonic_mean(*pair) for pair in ((90, 60), (0, 0), (90, None))] == [72, 0, None]


def test_calibration_error():
    confidence, right = np.array([0.9, 0.9, 0.6, 0.6]), np.array([True, True, True, False])
    assert metrics.calibration_error(confidence, right) == pytest.approx(10)


def test_forgetting_nets_gains_against_losses():
    found = metrics.forgetting(np.array([True, True, True, False]), np.array([False, False, True, True]))
    assert (found.loss, found.turned_wrong) == pytest.approx((25, 200 / 3))


@given(st.text())
def test_a_csv_cell_is_never_a_formula(name):
    cell = text.csv_cell(f"={name}")
    assert cell == f"'={name}"
    assert text.csv_cell("-12") == "-12"
