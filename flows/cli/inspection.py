"""The commands that inspect a setup or a recipe: `vpp doctor` and `vpp recipes`."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import click

from flows.cli import options
from flows.cli.rendering import VERDICT_COLORS, format_definitions, format_finding


@click.command("doctor")
@options.create_data_options()
@options.recipe_options
@click.option("--run", "run_name", metavar="NAME", help="A finished run to examine, or `latest`.")
@options.store_option
@options.json_option
@click.pass_context
def run_doctor(
    context: click.Context,
    run_name: str | None,
    store: str | None,
    as_json: bool,
    **parameters: Any,
) -> None:
    """Check the machine, the data, a recipe or a finished run.

    With no data and no run, the recipe is checked on simulated breaths. Exits 1 if a check fails,
    and 2 if a file is rejected.
    """
    from flows.diagnosis import run_checks
    from tasks.runs.inputs import InputSources, collect_overrides, read_recipe
    from tasks.storage import locate_store

    recipe = read_recipe(parameters["recipe"], collect_overrides(parameters))
    sources = InputSources.from_parameters(parameters)
    findings = []
    for finding in run_checks(sources, recipe, run_name, locate_store(store)):
        findings.append(finding)
        if not as_json:
            click.echo(format_finding(finding))
    counts: Counter[str] = Counter(finding.verdict for finding in findings)
    if as_json:
        checks = [finding._asdict() for finding in findings]
        click.echo(json.dumps({"ok": not counts["fail"], "checks": checks}))
    else:
        totals = [f"{counts[verdict]} {verdict}" for verdict in VERDICT_COLORS if counts[verdict]]
        click.echo(f"\n{', '.join(totals)}")
    context.exit(1 if counts["fail"] else 0)


@click.command("recipes")
@click.argument("name_or_file", required=False)
@click.option(
    "--settings", is_flag=True, help="Describe every key and hyperparameter, with its default."
)
def show_recipes(name_or_file: str | None, settings: bool) -> None:
    """List the built-in recipes, or print one to copy and edit."""
    from vpp.models import ARCHITECTURES
    from vpp.recipes import Network, Recipe, dump_recipe, list_built_in_recipes, load_recipe

    built_in_paths = list_built_in_recipes()
    if settings:
        hyperparameters = Network.describe_keys(architecture=ARCHITECTURES)
        click.echo(format_definitions("Recipe keys", Recipe.describe_keys()))
        click.echo(format_definitions("Hyperparameters of each network", hyperparameters))
    elif name_or_file in built_in_paths:
        click.echo(built_in_paths[name_or_file].read_text(encoding="utf-8"), nl=False)
    elif name_or_file:
        from tasks.runs.inputs import read_recipe

        click.echo(dump_recipe(read_recipe(name_or_file), str(Path.cwd())), nl=False)
    else:
        rows = [(name, load_recipe(name).description) for name in built_in_paths]
        click.echo(format_definitions("Recipes", rows))


COMMANDS = (run_doctor, show_recipes)
