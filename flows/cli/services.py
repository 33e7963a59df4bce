"""The commands that manage the local servers: `vpp up`, `vpp down` and `vpp env`."""

import shlex

import click

from flows.cli.rendering import format_table


@click.command("up")
@click.option("--data", metavar="DIR_OR_ZIP", help="The deployments' default input.")
def start_services(data: str | None) -> None:
    """Start local Prefect, Ray and MLflow servers, with the deployments."""
    from importlib.resources import files

    from tasks.services.deployments import Deployments
    from tasks.services.stack import start_stack

    deployments = Deployments.read(files("flows") / "prefect.yaml", data)
    click.echo("Starting Prefect, Ray and MLflow...", err=True)
    click.echo(format_table(start_stack(deployments).uis.items(), text_columns=(0, 1)))
    data_option = "" if data else " --param data=DIR_OR_ZIP"
    click.echo(
        '\nNext:\n  eval "$(vpp env)"\n'
        f"  prefect deployment run train-ensemble/train-ensemble{data_option}\n  vpp down"
    )


@click.command("down")
def stop_services() -> None:
    """Stop the servers that `vpp up` started, and no other process."""
    from tasks.services.stack import stop_stack

    if stopped_names := stop_stack():
        click.echo(f"Stopped {', '.join(stopped_names)}.")
        click.echo('In a shell that ran eval "$(vpp env)", run it again.', err=True)
    else:
        click.echo("Nothing was running.")


@click.command("env")
def print_environment() -> None:
    """Print the environment variables for the local servers.

    Apply them with: eval "$(vpp env)". With no servers running, the output unsets them, and points
    MLflow at the embedded database.
    """
    from tasks.services.stack import get_shell_environment

    for name, value in get_shell_environment().items():
        click.echo(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")


COMMANDS = (start_services, stop_services, print_environment)
