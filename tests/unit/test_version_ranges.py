"""pyproject.toml excludes the versions that are known to fail."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.machine import CHECKOUT


@pytest.mark.parametrize(
    ("name", "allowed", "excluded"),
    [
        ("python", "3.14", "3.15"),
        ("safetensors", "0.6.1", "0.5.3"),
        ("sqlalchemy", "2.1", "2.0.40"),
    ],
)
def test_range_excludes_failing_version(name, allowed, excluded):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    texts = [*project["dependencies"], f"python{project['requires-python']}"]
    [requirement] = [entry for entry in map(Requirement, texts) if entry.name == name]
    assert allowed in requirement.specifier and excluded not in requirement.specifier
