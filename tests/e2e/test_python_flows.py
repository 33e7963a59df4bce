"""A flow called from Python gets the command line's servers, whatever was imported before."""

import logging
import os
import signal

import httpx
import ray
from prefect.settings import get_current_settings, temporary_settings
from ray._raylet import AuthenticationTokenLoader

from flows.embedded_flow import define_flow
from flows.launch import start_flow_services
from tasks.compute.ray_internals import configure_ray_driver
from tasks.progress import logger
from tasks.services import ray_head
from tests.support.commands import find_home_processes


def get_process_state():
    handler_levels = [handler.level for handler in logging.getLogger().handlers]
    logger_state = (list(logger.handlers), logger.level, logger.propagate, handler_levels)
    prefect_url = get_current_settings().api.url
    return dict(os.environ), logger_state, signal.getsignal(signal.SIGTERM), prefect_url


def test_prefect_settings_follow_environment_at_call_time(monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    with temporary_settings({"cloud.enable_orchestration_telemetry": True}):
        expected_state = get_process_state()
        with start_flow_services(prestart_ray=False):
            settings = get_current_settings()
        assert get_process_state() == expected_state
    assert settings.api.url == "http://127.0.0.1:1/api"
    assert not settings.cloud.enable_orchestration_telemetry


def test_imported_ray_uses_loopback_and_current_home_token(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    for name in ("first", "second"):
        monkeypatch.setenv("VPP_HOME", str(tmp_path / name))
        with configure_ray_driver(ray_head.get_client_environment()):
            assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
            assert ray.util.get_node_ip_address() == "127.0.0.1"
            header = AuthenticationTokenLoader.instance().get_token_for_http_header()
            assert header == {"authorization": f"Bearer {ray_head.get_token_file().read_text()}"}


@define_flow("describe-server")
def describe_server():
    settings = get_current_settings()
    anonymous_response = httpx.post(f"{settings.api.url}/flow_runs/count", trust_env=False)
    return settings.api.url, settings.home, anonymous_response.status_code


def test_each_call_starts_and_stops_private_server(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(tmp_path))
    expected_state = get_process_state()
    for flow in (describe_server, describe_server.with_options(retries=1)):
        url, prefect_home, anonymous_status = flow()
        assert url.startswith("http://127.0.0.1:") and anonymous_status == 401
        assert prefect_home == tmp_path / "prefect"
        assert get_process_state() == expected_state
        assert find_home_processes(tmp_path) == []
