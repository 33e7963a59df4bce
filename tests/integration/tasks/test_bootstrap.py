"""Telemetry is off before any library can read its switch, and environment changes are undone."""

import json
import os
import subprocess
import sys

import mlflow.pyfunc
import pytest

from tasks.bootstrap import override_environment

TELEMETRY_SWITCHES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
}
PRINT_ENVIRONMENT_AT_FIRST_LIBRARY_IMPORT = """
import json, os, sys

def print_environment(event, arguments):
    if event == "import" and arguments[0] in ("prefect", "mlflow", "ray"):
        print(json.dumps(dict(os.environ)), flush=True)
        os._exit(0)

sys.addaudithook(print_environment)
from flows.train_ensemble import train_ensemble
"""


def test_flow_import_disables_telemetry_before_library_imports():
    environment = {key: value for key, value in os.environ.items() if key not in TELEMETRY_SWITCHES}
    environment["DO_NOT_TRACK"] = ""  # empty counts as unset
    command = [sys.executable, "-P", "-c", PRINT_ENVIRONMENT_AT_FIRST_LIBRARY_IMPORT]
    received = json.loads(subprocess.check_output(command, env=environment))
    assert {name: received.get(name) for name in TELEMETRY_SWITCHES} == TELEMETRY_SWITCHES


def test_saved_model_excludes_uv_project_of_working_directory(tmp_path, monkeypatch):
    (tmp_path / "uv.lock").write_text("version = 1\n")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "private"\n')
    (tmp_path / "code.py").write_text(
        "import mlflow\nmlflow.models.set_model(lambda model_input: model_input)\n"
    )
    monkeypatch.chdir(tmp_path)
    mlflow.pyfunc.save_model("model", python_model="code.py", pip_requirements=[], signature=False)
    names = {path.name for path in (tmp_path / "model").rglob("*")}
    assert "MLmodel" in names and not names & {"uv.lock", "pyproject.toml"}


def test_override_environment_restores_every_variable_after_error(monkeypatch):
    monkeypatch.setenv("VPP_TEST_KEPT", "user")
    monkeypatch.setenv("VPP_TEST_REMOVED", "user")
    expected = dict(os.environ)
    changes = {"VPP_TEST_REMOVED": None, "VPP_TEST_ADDED": "vpp"}
    with pytest.raises(KeyboardInterrupt), override_environment(changes, {"VPP_TEST_KEPT": "vpp"}):
        received = {key: value for key, value in os.environ.items() if key.startswith("VPP_TEST")}
        os.environ["VPP_TEST_SET_BY_LIBRARY"] = "1"
        raise KeyboardInterrupt
    assert received == {"VPP_TEST_KEPT": "user", "VPP_TEST_ADDED": "vpp"}
    assert dict(os.environ) == expected
