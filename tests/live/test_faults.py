"""The fault suite's short form, without Prefect and Ray. `stack/test_service.py` has the rest."""

import random

import pytest

from tests.support import faults


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return faults.undisturbed(faults.prepare(str(tmp_path_factory.mktemp("reference"))))


@pytest.mark.parametrize("fault", ["learner killed", "full disk", "lost reply"])
def test_a_fault_changes_nothing(any_store, reference, fault):
    assert faults.disturb_learners(faults.prepare(any_store), fault, 3, random.Random(1))
    assert faults.model_of(any_store) == reference


def test_s3_stops_in_mid_upload(minio, reference):
    store = faults.prepare(minio.bucket())
    assert faults.disturb_learners(store, "S3 stopped", 1, random.Random(0), minio)
    assert faults.model_of(store) == reference


def test_eight_learners_race_each_other_and_gc(any_store, reference):
    faults.race(faults.prepare(any_store))
    assert faults.model_of(any_store) == reference
