import logging
import os
import shutil

import pytest
from hypothesis import settings

from fscil import switches
from fscil.console import log
from tests.support.commands import fscil
from tests.support.images import COLOURS, TINY, files, unavailable, write
from tests.support.methods import bert, config, siglip  # noqa: F401
from tests.support.services import Minio
from tests.support.streams import drop_base

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
log.addHandler(logging.NullHandler())  # so that the command line leaves messages to pytest


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's services, credentials or cache."""
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "RAY_", "AWS_", "FSCIL_STORE", "FSCIL_TOKEN")) and name != "AWS_CA_BUNDLE":
            del os.environ[name]
    os.environ.update(
        switches.PREFECT,
        AWS_EC2_METADATA_DISABLED="true",
        FSCIL_CACHE=str(tmp_path_factory.mktemp("cache")),
        PREFECT_HOME=str(tmp_path_factory.mktemp("prefect")),
    )


@pytest.fixture(scope="session")
def minio(isolated, tmp_path_factory):
    if not Minio.installed:
        unavailable("minio is not on PATH (conda-forge has it as minio-server)")
    server = Minio(tmp_path_factory.mktemp("minio"))
    with switches.environment(server.environment):
        yield server
    server.stop()


@pytest.fixture(params=["folder", "s3"])
def any_store(request, tmp_path):
    return (
        str(tmp_path / "store") if request.param == "folder" else f"{request.getfixturevalue('minio').bucket()}/fscil"
    )


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A store that commands use without being told."""
    monkeypatch.setenv("FSCIL_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A data set of 8 classes with 15 images each."""
    return write(tmp_path_factory.mktemp("colours"), files(COLOURS, 15))


@pytest.fixture(scope="session")
def _based(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("based")
    fscil("init", TINY, "--store", folder)
    drop_base(folder)
    fscil("learn", "--local", "--store", folder)
    return folder


@pytest.fixture
def live(store, _based):
    """`store`, with a live stream at version 1 that knows red, green and blue."""
    return shutil.copytree(_based, store)
