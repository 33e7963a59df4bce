"""A driver's ray:// connection, through a proxy that drops it."""

from urllib.parse import urlsplit

import pytest
import ray
from ray.util.client import worker as client_worker

from tasks.compute.client_connection import (
    CONNECTION_LOST_MESSAGE,
    connect_driver,
    explain_lost_connection,
)
from tasks.compute.ray_internals import configure_ray_driver
from tests.support.proxy import run_proxy
from vpp.errors import InputError, RunError


@pytest.fixture
def proxy(single_node_cluster, monkeypatch):
    for name in ("INITIAL_TIMEOUT_SEC", "MAX_TIMEOUT_SEC"):  # Ray's own attempts take 30 s
        monkeypatch.setattr(client_worker, name, 1)
    with run_proxy(urlsplit(single_node_cluster.client_address).port) as proxy:
        yield proxy
        ray.shutdown()


@pytest.fixture
def variables(single_node_cluster):
    return single_node_cluster.shell.variables | {"RAY_CLIENT_RECONNECT_GRACE_PERIOD": "1"}


@pytest.mark.filterwarnings("ignore:Ray Client connection timed out")
def test_driver_retries_connection_and_explains_its_loss(proxy, variables, tmp_path, caplog):
    address = proxy.url.replace("http", "ray")
    with configure_ray_driver(variables):
        proxy.start_outage(until=lambda: f"cannot connect to Ray at {address}" in caplog.text)
        connect_driver(address, "job", tmp_path)
        assert proxy.dropped_count and ray.get(ray.put(7)) == 7

        proxy.start_outage()
        with (
            pytest.raises(RunError, match=f"{CONNECTION_LOST_MESSAGE} at {address}"),
            explain_lost_connection(address),
        ):
            ray.get(ray.put(7))


def test_driver_does_not_retry_invalid_token(proxy, variables, tmp_path, caplog):
    with (
        configure_ray_driver(variables | {"RAY_AUTH_TOKEN": "0" * 48, "VPP_RETRY_SECONDS": "20"}),
        pytest.raises(InputError, match=r"(?i)token"),
    ):
        connect_driver(proxy.url.replace("http", "ray"), "job", tmp_path)
    assert "Retrying" not in caplog.text
