"""Settings of users' machines either work, or are rejected before a run and by the doctor."""

import os
import shutil
import socket
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import pytest

from flows.launch import start_flow_services
from tasks.compute import ray_internals
from tasks.preflight import check_mlflow, check_prefect, check_services
from tasks.services import ray_head
from tasks.services.service import bind_listener, get_listener_url
from tasks.storage import locate_store
from tasks.tracking.database import check_artifact_location
from tests.support.commands import invoke_vpp
from vpp.errors import InputError

POSTGRES_URI = "postgresql://user:secret@127.0.0.1/mlflow"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return tmp_path / "home"


@pytest.fixture
def unused_url():
    """The URL of a loopback port that this test owns and never serves."""
    with bind_listener() as listener:
        yield get_listener_url(listener)


def get_doctor_failure(name):
    [check] = [check for check in check_services(locate_store()) if not check.ok]
    assert check.name == name
    return check.detail


@pytest.mark.parametrize("command", ["run", "doctor"])
@pytest.mark.parametrize("uri", ["file://{}/mlruns", "{}/mlruns", "mlruns", "localhost:5000"])
def test_commands_reject_unsupported_tracking_uri(command, uri, small_data, tmp_path):
    variables = {"MLFLOW_TRACKING_URI": uri.format(tmp_path)}
    result = invoke_vpp(command, "--data", small_data, exit_code=2, variables=variables)
    assert "MLFLOW_TRACKING_URI must be" in result.stderr
    assert not (tmp_path / "mlruns").exists()


def test_doctor_rejects_invalid_model_name():
    result = invoke_vpp("doctor", exit_code=2, variables={"VPP_MODEL_NAME": "a/b"})
    assert "VPP_MODEL_NAME" in result.stderr


@pytest.mark.parametrize(
    "uri", ["sqlite:///notes.txt", "sqlite:///notes.txt/mlflow.db", "mysql+absent://a:secret@/b"]
)
def test_doctor_reports_unusable_database(uri, monkeypatch):
    Path("notes.txt").write_text("This is not a database.")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    message = get_doctor_failure("MLflow")
    assert "Cannot open the database MLFLOW_TRACKING_URI=" in message and "secret" not in message


def test_unwritable_artifact_location_blocks_runs_but_not_reading(tmp_path, monkeypatch):
    Path("file").touch()
    with closing(sqlite3.connect("shared.db")) as database, database:
        database.execute("CREATE TABLE experiments (name, artifact_location)")
        location = (tmp_path / "file/artifacts").as_uri()
        database.execute("INSERT INTO experiments VALUES ('vpp', ?)", [location])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///shared.db")
    assert "which you can't write to" in get_doctor_failure("MLflow")
    assert check_mlflow() == "sqlite:///shared.db"


def test_database_server_requires_shared_artifact_location(home, tmp_path):
    (own_directory := home / "mlflow/artifacts").mkdir(parents=True)
    for location, problem in [
        (None, "doesn't exist yet"),
        (own_directory.as_uri(), "other users and machines can't read"),
        ((tmp_path / "colleague/.vpp/mlflow/artifacts").as_uri(), "not a writable directory"),
    ]:
        with pytest.raises(InputError, match=f"MLFLOW_TRACKING_URI.*{problem}") as error:
            check_artifact_location(POSTGRES_URI, "vpp", location)
        assert "secret" not in str(error.value)
    for location in ("s3://bucket/mlflow", str(tmp_path)):
        check_artifact_location(POSTGRES_URI, "vpp", location)


@pytest.mark.parametrize(("quota", "expected"), [(50_000, 1), (150_000, 1), (300_000, 3)])
def test_head_has_at_least_one_cpu_under_quota(quota, expected, tmp_path, monkeypatch):
    from ray._private import utils

    Path("cpu.max").write_text(f"{quota} 100000")
    read_quota = partial(utils._get_docker_cpus, "absent", "absent", "absent", "cpu.max")
    monkeypatch.setattr(utils, "_get_docker_cpus", read_quota)
    assert ray_internals.get_cpu_count() == expected


def test_long_temporary_directory_is_not_used_for_ray_sockets(tmp_path, monkeypatch):
    (directory := tmp_path / ("job" * 17)).mkdir()
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr("tempfile.tempdir", None)
    root = ray_head.create_head(tmp_path).service.temporary_directory
    path = root / "ray/session_2027-01-09_03-30-00_123456_1234567/sockets/plasma_store"
    path.parent.mkdir(parents=True)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
        assert path.is_socket()
    finally:
        shutil.rmtree(root)


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [("all_proxy", "socks5"), ("ALL_PROXY", "socks"), ("https_proxy", "socks5h")],
)
def test_flow_creates_http_clients_despite_socks_proxy(variable, scheme, unused_url, monkeypatch):
    monkeypatch.setenv(variable, proxy := unused_url.replace("http", scheme))
    monkeypatch.setenv("PREFECT_API_URL", unused_url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_flow_services(prestart_ray=False):
        httpx.Client().close()
    assert os.environ[variable] == proxy


def test_doctor_reports_server_behind_unusable_socks_proxy(unused_url, monkeypatch):
    monkeypatch.setenv("all_proxy", unused_url.replace("http", "socks4"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", unused_url)
    assert "all_proxy. Add 127.0.0.1 to no_proxy" in get_doctor_failure("MLflow")


def test_doctor_reports_unused_prefect_profile(unused_url, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    assert check_prefect() == "embedded"
    Path("profiles.toml").write_text(
        f'active = "cloud"\n[profiles.local]\n[profiles.cloud]\n'
        f'PREFECT_API_URL = "{unused_url}/api"\nPREFECT_API_KEY = "secret"\n'
    )
    host = unused_url.removeprefix("http://")
    assert f"an embedded server, not {host} of the profile 'cloud'" in check_prefect()
    monkeypatch.setenv("PREFECT_PROFILE", "local")
    assert check_prefect() == "embedded"
