import pytest

from tests.support.services import TwoNodes


@pytest.fixture(scope="module")
def cluster(minio):
    with TwoNodes() as nodes:
        yield nodes
