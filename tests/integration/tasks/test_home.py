"""vpp's own entries in VPP_HOME are private, and nothing else there is changed."""

import os
import stat

import pytest

from tasks.storage.home import ensure_home_directory, ensure_secret_file


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(tmp_path / "home"))
    previous_umask = os.umask(0)
    yield tmp_path / "home"
    os.umask(previous_umask)


def test_new_home_is_private_under_permissive_umask(home):
    ensure_home_directory("mlflow/artifacts")
    secret = ensure_secret_file("token")
    directories = [home, *(path for path in home.rglob("*") if path.is_dir())]
    assert {get_mode(path) for path in directories} == {0o700}
    assert get_mode(secret) == 0o600


def test_existing_home_restricts_only_vpp_entries(home):
    for name in ("mlflow/artifacts", "secrets", "photos"):
        (home / name).mkdir(parents=True)
    (home / "secrets/token").write_text("existing")

    ensure_home_directory("mlflow/artifacts")
    assert ensure_secret_file("token").read_text() == "existing"

    assert get_mode(home / "mlflow") == get_mode(home / "secrets") == 0o700
    assert get_mode(home / "secrets/token") == 0o600
    assert get_mode(home) == get_mode(home / "photos") == 0o777


def test_existing_default_home_is_made_private(tmp_path, monkeypatch):
    monkeypatch.delenv("VPP_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".vpp").mkdir()
    (tmp_path / ".vpp").chmod(0o755)
    ensure_home_directory("logs")
    assert get_mode(tmp_path / ".vpp") == 0o700
