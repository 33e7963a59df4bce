import subprocess
import sys
from importlib import import_module

import click
import pytest

from flows.cli import main
from flows.requests import REQUEST_TYPES
from tasks.runs.inputs import SIZE_KEYS


def get_form_fields(flow_name):
    return getattr(import_module(f"flows.{flow_name}"), flow_name).parameters.properties


@pytest.mark.parametrize("flow_name", REQUEST_TYPES)
def test_prefect_form_describes_every_parameter(flow_name):
    assert all(field.get("description") for field in get_form_fields(flow_name).values())


@pytest.mark.parametrize(
    ("command_name", "flow_name"),
    [("run", "train_ensemble"), ("tune", "tune_recipe"), ("blend", "blend_runs")],
)
def test_command_options_match_prefect_form(command_name, flow_name):
    fields = get_form_fields(flow_name)
    parameters = {parameter.name: parameter for parameter in main.commands[command_name].params}
    assert fields.keys() <= parameters.keys() <= {*fields, *SIZE_KEYS, "as_json"}
    for name, field in fields.items():
        if isinstance(parameters[name], click.Option):
            assert parameters[name].help.removesuffix(" Repeatable.") == field["description"]


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from flows.cli import main; "
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = set(subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split())
    assert "flows.cli.rendering" in words
    assert not words & {"mlflow", "numpy", "prefect", "pyarrow", "pydantic", "ray", "rich", "torch"}
