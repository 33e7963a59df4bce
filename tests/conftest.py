import os
import signal
from pathlib import Path

import pytest

from tests.support.commands import Shell
from tests.support.machine import isolate_environment, require_tool
from tests.support.servers import Minio, start_service
from vpp.simulator import simulate
from vpp.tables import write_breaths

TESTS = Path(__file__).parent
SLOW_DIRECTORIES = (TESTS / "e2e", TESTS / "integration/cluster")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that start Ray as slow, and keep tests that share servers on one worker."""
    for item in items:
        if any(item.path.is_relative_to(directory) for directory in SLOW_DIRECTORIES):
            item.add_marker("slow")
        group = item.path.parent if item.path.parent.name == "cluster" else item.path
        item.add_marker(pytest.mark.xdist_group(group.relative_to(TESTS).as_posix()))


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    isolate_environment()
    os.environ["VPP_HOME"] = str(tmp_path_factory.mktemp("home"))
    # A shell's background job ignores SIGINT, and so would each command that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The directory that VPP_REAL_DATA names. Real breaths can't be shipped with the tests."""
    if not (directory := os.environ.get("VPP_REAL_DATA")):
        pytest.skip("VPP_REAL_DATA doesn't name a directory of real breaths")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A directory of simulated train.csv and test.csv, each large enough for two shards."""
    directory = tmp_path_factory.mktemp("data")
    write_breaths(directory / "train.csv", simulate(160, seed=0))
    write_breaths(directory / "test.csv", simulate(140, seed=1).without_pressure())
    return directory


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require_tool("minio")
    server = Minio(tmp_path_factory.mktemp("minio"))
    start_service(server.service)
    yield server
    server.service.stop()


@pytest.fixture
def bucket(minio, monkeypatch):
    """A new bucket's URI, with this process configured to reach it."""
    for name, value in minio.variables.items():
        monkeypatch.setenv(name, value)
    return minio.create_bucket()


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path / "home", directory=tmp_path)
