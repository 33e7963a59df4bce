import re
import subprocess
import sys

import pytest

from tasks.settings import get_settings
from tests.support.machine import CHECKOUT
from vpp.errors import InputError


def test_empty_variable_counts_as_unset(monkeypatch):
    for name in ("MLFLOW_EXPERIMENT_NAME", "AWS_ENDPOINT_URL_S3", "VPP_CHECKPOINT_SECONDS"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    settings = get_settings()
    assert settings.mlflow_experiment_name == "vpp"
    assert settings.aws_endpoint_url == "http://127.0.0.1:1"
    assert settings.vpp_checkpoint_seconds is None


@pytest.mark.parametrize("value", ["-1", "soon", "nan"])
def test_invalid_value_error_includes_variable_name(monkeypatch, value):
    monkeypatch.setenv("VPP_CHECKPOINT_SECONDS", value)
    with pytest.raises(InputError, match=f"VPP_CHECKPOINT_SECONDS: .*got '{value}'"):
        get_settings()


def test_only_settings_and_bootstrap_access_environment():
    paths = [path for package in ("flows", "tasks") for path in (CHECKOUT / package).rglob("*.py")]
    pattern = re.compile(r"\bos\.(environ|getenv|putenv)\b")
    names = {path.name for path in paths if pattern.search(path.read_text())}
    assert names == {"bootstrap.py", "settings.py"}


def test_commands_on_local_files_do_not_import_pydantic_settings():
    code = "import sys, flows.cli, tasks.storage.user_files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "tasks.storage" in modules and "pydantic_settings" not in modules
