"""One cluster for all tests here. Its two nodes share code and data only through Ray and S3."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.commands import TINY_NETWORK


@pytest.fixture(scope="session")
def interruptible_arguments(small_data):
    """Arguments for a run whose two trials last long enough to be interrupted."""
    return ["run", "--data", small_data, "--folds", 2, "--epochs", 60, *TINY_NETWORK, "--json"]


@pytest.fixture(scope="session")
def single_node_cluster(tmp_path_factory, minio):
    with ExitStack() as exit_stack:
        yield Cluster(tmp_path_factory, minio, exit_stack)


@pytest.fixture(scope="session")
def reference_submission(single_node_cluster, interruptible_arguments):
    """The submission of a run on the head alone, with a local store and no fault."""
    summary = single_node_cluster.shell.invoke_vpp(*interruptible_arguments).json
    return Path(summary["submission"]).read_bytes()


@pytest.fixture(scope="session")
def cluster(single_node_cluster, reference_submission):
    single_node_cluster.start_worker_node()
    return single_node_cluster


@pytest.fixture(scope="session")
def shared_bucket(minio):
    return minio.create_bucket()


@pytest.fixture(scope="session")
def two_node_run(cluster, interruptible_arguments, shared_bucket):
    """The output of the same run on both nodes, with its store in `shared_bucket`."""
    return cluster.shell.invoke_vpp(*interruptible_arguments, "--store", f"{shared_bucket}/vpp")


@pytest.fixture
def store(minio):
    return minio.create_bucket()
