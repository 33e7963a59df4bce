"""Embedded servers own their ports from the moment they are chosen, and require a password."""

import errno
import json
import socket
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tasks.preflight import check_prefect
from tasks.services import mlflow_server, prefect_server, ray_head, stack
from tasks.services.http_probe import is_healthy
from tasks.services.service import LOOPBACK, Service, bind_listener, get_listener_url
from tests.support.servers import create_mlflow_client
from vpp.errors import InputError, RunError

HTTP_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
HTTP2_SETTINGS_FRAME = b"\x00\x00\x00\x04\x00\x00\x00\x00\x00\n"


@contextmanager
def run_foreign_listener(response):
    """Yield a port that sends `response` to every client, and the list of requests received."""
    requests = []

    def serve_connections():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    requests.append(connection.recv(4096))
                    connection.sendall(response)

    with bind_listener() as listener:
        threading.Thread(target=serve_connections, daemon=True).start()
        yield listener.getsockname()[1], requests


def assert_port_is_reserved(port):
    with pytest.raises(OSError) as error:
        socket.create_server((LOOPBACK, port))
    assert error.value.errno == errno.EADDRINUSE


@pytest.mark.parametrize("response", [HTTP_OK, HTTP2_SETTINGS_FRAME], ids=["http1", "http2"])
@pytest.mark.parametrize(
    ("create_server", "variable"),
    [
        (lambda port: prefect_server.create_server(port, temporary=True), "PREFECT_API_URL"),
        (mlflow_server.create_server, "MLFLOW_TRACKING_URI"),
    ],
    ids=["prefect", "mlflow"],
)
def test_server_avoids_port_of_foreign_listener(create_server, variable, response):
    with run_foreign_listener(response) as (foreign_port, requests):
        server, client_environment = create_server(foreign_port)
        with server.listener:
            port = urlsplit(client_environment[variable]).port
            assert port != foreign_port
            assert_port_is_reserved(port)
    assert requests == []


def test_port_stays_reserved_after_server_crash():
    listener = bind_listener()
    url, port = get_listener_url(listener), listener.getsockname()[1]
    command = [sys.executable, "-c", "raise SystemExit('crashed')"]
    server = Service("crashing", command, lambda: is_healthy(url), listener=listener)
    with server.run_in_background():
        with pytest.raises(RunError, match="failed to start: crashed"):
            server.wait_until_ready()
        assert_port_is_reserved(port)
        with socket.create_connection((LOOPBACK, port), timeout=30) as connection:
            assert connection.recv(1) == b""
    socket.create_server((LOOPBACK, port)).close()


def test_preflight_rejects_non_http_listener(monkeypatch):
    with run_foreign_listener(HTTP2_SETTINGS_FRAME) as (port, _):
        monkeypatch.setenv("PREFECT_API_URL", f"http://{LOOPBACK}:{port}/api")
        with pytest.raises(InputError, match=r"PREFECT_API_URL.*not HTTP"):
            check_prefect()


def test_ray_temporary_directory_is_private_and_deleted_with_head():
    head = ray_head.create_head().service
    directory = head.temporary_directory
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert head.command[-1] == str(directory / "ray")
    head.command = ["sh", "-c", f"touch {directory / ray_head.ADDRESS_FILE}; exec sleep 60"]
    with head.run_in_background():
        head.wait_until_ready()
    assert not directory.exists()


def test_down_stops_stack_of_release_0_1_0(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(tmp_path))
    with subprocess.Popen(["sleep", "20"]) as server:
        started = psutil.Process(server.pid).create_time() - psutil.boot_time()
        owner = {"format_version": 1, "host": socket.gethostname(), "pid": server.pid}
        processes = {"mlflow": owner | {"started": started}}
        record = {"format_version": 1, "processes": processes, "environment": {}, "pages": {}}
        (tmp_path / "stack").mkdir()
        (tmp_path / "stack/stack.json").write_text(json.dumps(record))
        assert stack.stop_stack() == ["mlflow"]
        assert not psutil.pid_exists(server.pid) or server.wait() != 0


def test_mlflow_server_requires_password_and_same_origin():
    server, environment = mlflow_server.create_server()
    login = (environment["MLFLOW_TRACKING_USERNAME"], environment["MLFLOW_TRACKING_PASSWORD"])
    url = environment["MLFLOW_TRACKING_URI"]
    model_path = "/api/2.0/mlflow/registered-models/{}?name=private"
    with server.run_in_background(), httpx.Client(base_url=url, trust_env=False) as client:
        server.wait_until_ready()
        create_mlflow_client(environment).create_registered_model("private")

        for auth in (None, (login[0], "wrong")):
            for method, path in [
                ("GET", "/"),
                ("GET", model_path.format("get")),
                ("DELETE", model_path.format("delete")),
                ("POST", "/graphql"),
            ]:
                response = client.request(method, path, auth=auth)
                assert response.status_code == 401
                assert response.headers["WWW-Authenticate"].startswith("Basic")

        def get_status(path, origin):
            return client.get(path, auth=login, headers={"Origin": origin}).status_code

        assert get_status(model_path.format("get"), f"http://{LOOPBACK}:1") == 403
        assert get_status(model_path.format("get"), url) == get_status("/", url) == 200
    assert login[1] not in server.log_file.read_text()
    assert stat.S_IMODE(mlflow_server.get_password_file().stat().st_mode) == 0o600
