"""A tiny flow at each end of the version ranges in pyproject.toml: `make test-versions`.

uv finds each Python on the PATH, or downloads it.
"""

import math
import subprocess
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.commands import PYTHON_MODULE
from tests.support.machine import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
PYTHON_VERSIONS = [*SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(100))]


@pytest.fixture(
    params=[(PYTHON_VERSIONS[0], "lowest-direct"), (PYTHON_VERSIONS[-1], "highest")], ids="-".join
)
def installed_vpp(request):
    """The `vpp` command of a new environment, with a Python version and a resolution strategy."""
    python_version, resolution = request.param
    uv_command = [*PYTHON_MODULE, "uv"]
    with TemporaryDirectory(prefix="vpp-") as directory:  # gigabytes, which pytest would keep
        subprocess.run([*uv_command, "venv", "--python", python_version, directory], check=True)
        options = ["--python", directory, "--resolution", resolution, "--reinstall-package=vpp"]
        subprocess.run([*uv_command, "pip", "install", *options, CHECKOUT], check=True)
        yield Path(directory, "bin/vpp")


@pytest.mark.timeout(3600)  # PyPI's torch is a download of 3 GB
def test_registered_model_reproduces_submission(installed_vpp, small_data, shell, tmp_path):
    arguments = ["--data", small_data, "--folds", 2, "--json"]
    summary = shell.run_command(installed_vpp, "run", *arguments).json
    assert math.isfinite(summary["cv_mae"])

    output_file = tmp_path / "predicted.csv"
    shell.run_command(installed_vpp, "predict", small_data / "test.csv", "--out", output_file)
    assert output_file.read_bytes() == Path(summary["submission"]).read_bytes()
