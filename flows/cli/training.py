"""The commands that run a flow: `vpp run`, `vpp tune` and `vpp blend`."""

from typing import Any

import click

from flows.cli import options
from flows.cli.options import create_flow_option
from flows.cli.rendering import format_run_summary, format_search_result


@click.command("run")
@options.create_data_options("train_ensemble")
@create_flow_option("holdout", "train_ensemble", metavar="FILE")
@create_flow_option("demo", is_flag=True)
@options.recipe_options
@create_flow_option("no_match", is_flag=True)
@options.store_option
@options.device_option
@options.json_option
def train_ensemble(as_json: bool, **parameters: Any) -> None:
    """Train, cross-validate and predict: from CSV to submission.

    Whatever an earlier run finished is reused, so the same command also resumes.
    """
    from flows.launch import run_flow

    summary = run_flow("train_ensemble", parameters)
    click.echo(summary.model_dump_json() if as_json else f"\n{format_run_summary(summary)}")


@click.command("tune")
@options.create_data_options("tune_recipe")
@create_flow_option(
    "search",
    "tune_recipe",
    multiple=True,
    required=True,
    metavar="KEY=VALUES",
    callback=options.parse_search_space,
)
@create_flow_option("samples", "tune_recipe", type=click.IntRange(min=1), metavar="N")
@create_flow_option("out", "tune_recipe", required=True, metavar="FILE")
@options.force_option
@options.recipe_options
@options.store_option
@options.device_option
@options.json_option
def tune_recipe(as_json: bool, **parameters: Any) -> None:
    """Search hyperparameters, and write the best as a recipe.

    For a grid search, pass --search width=32,64. For a random search, pass
    --search dropout=0.0..0.3 --samples 8.
    """
    from flows.launch import run_flow
    from tasks.runs.inputs import SIZE_KEYS, collect_overrides

    overrides = collect_overrides(parameters)  # the flow takes these options only through `set`
    parameters = {name: value for name, value in parameters.items() if name not in SIZE_KEYS}
    result = run_flow("tune_recipe", parameters | {"set": overrides})
    click.echo(result.model_dump_json() if as_json else f"\n{format_search_result(result)}")


@click.command("blend")
@click.argument("runs", nargs=-1, required=True)
@create_flow_option("weights", "blend_runs", flag="--weight", type=float, multiple=True)
@create_flow_option("fit_weights", "blend_runs", is_flag=True)
@create_flow_option("external", "blend_runs", nargs=2, multiple=True, metavar="OOF_FILE TEST_FILE")
@create_flow_option(
    "external_columns", "blend_runs", flag="--external-column", multiple=True, metavar="NAME"
)
@create_flow_option("test", "blend_runs", metavar="FILE")
@options.store_option
@options.device_option
@options.json_option
def blend_runs(as_json: bool, **parameters: Any) -> None:
    """Blend runs and external predictions into a new submission, with no training.

    RUNS are names that `vpp store` lists.
    """
    from flows.launch import run_flow

    lists = {name: list(value) for name, value in parameters.items() if isinstance(value, tuple)}
    summary = run_flow("blend_runs", parameters | lists)
    click.echo(summary.model_dump_json() if as_json else f"\n{format_run_summary(summary)}")


COMMANDS = (train_ensemble, tune_recipe, blend_runs)
