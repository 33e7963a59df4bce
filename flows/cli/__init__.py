"""The `vpp` command. Each subcommand imports its heavy libraries only when it runs."""

import atexit
import gc
from typing import Any

import click

import vpp
from flows.cli import files, inspection, models, services, storage, training
from tasks.bootstrap import reduce_garbage_collection
from vpp.errors import InputError, RunError


class InvalidInputError(click.ClickException):
    exit_code = 2


class ErrorReportingGroup(click.Group):
    """Reports InputError (exit code 2) and RunError (exit code 1) without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise InvalidInputError(str(error)) from error
        except RunError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=ErrorReportingGroup,
    commands=[
        command
        for module in (files, inspection, models, services, storage, training)
        for command in module.COMMANDS
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(vpp.__version__, prog_name="vpp")
def main() -> None:
    """Predict a ventilator's airway pressure from its valve inputs."""
    reduce_garbage_collection()
    # Skip the garbage collection at exit, which takes seconds after numba or Prefect is imported.
    atexit.register(gc.freeze)
