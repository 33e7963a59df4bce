"""The commands that need no model and no server: `vpp simulate`, `vpp match` and `vpp score`."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from flows.cli.options import force_option, json_option
from flows.cli.rendering import format_match_summary, format_scores

if TYPE_CHECKING:
    import numpy as np

    from vpp.data.breaths import Breaths

MAX_SIMULATED_BREATHS = 1_000_000


@click.command("simulate")
@click.option("--out", required=True, metavar="DIR_OR_S3", help="The output directory.")
@click.option(
    "--breaths",
    "train_count",
    type=click.IntRange(1, MAX_SIMULATED_BREATHS),
    default=1500,
    show_default=True,
    help="The number of training breaths. The competition has 75,450.",
)
@click.option(
    "--test-breaths",
    "test_count",
    type=click.IntRange(1, MAX_SIMULATED_BREATHS),
    help="The number of test breaths. Default: two thirds of --breaths, as in the competition.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--format", "suffix", type=click.Choice(["csv", "parquet"]), default="csv", show_default=True
)
@force_option
def simulate_breaths(
    out: str, train_count: int, test_count: int | None, seed: int, suffix: str, force: bool
) -> None:
    """Write simulated breaths for `vpp run --data`.

    The output is train.csv, test.csv, and test_truth.csv: the test breaths with their pressures,
    for `vpp score`.
    """
    from tasks.storage.user_files import check_output
    from vpp.simulator import simulate
    from vpp.tables import write_breaths

    names = [f"{out.rstrip('/')}/{stem}.{suffix}" for stem in ("train", "test", "test_truth")]
    # Simulated tables have the names and columns of real ones, so no existing table is replaceable.
    output_paths = {name: check_output(name, force=force) for name in names}
    train = simulate(train_count, 2 * seed)
    test = simulate(test_count or max(1, train_count * 2 // 3), 2 * seed + 1)
    for name, breaths in zip(names, (train, test.without_pressure(), test), strict=True):
        with output_paths[name].write_atomically() as path:
            write_breaths(path, breaths)
        click.echo(f"Wrote {len(breaths):,} simulated breaths to {name}")


@click.command("match")
@click.argument("file")
@click.option("--out", required=True, metavar="FILE", help="The output file.")
@click.option("--prior", metavar="FILE", help="Predictions (id,pressure) that guide the search.")
@click.option(
    "--prior-column", metavar="NAME", help="The prediction column in --prior. Default: pressure."
)
@click.option(
    "--fill",
    is_flag=True,
    help="Write a complete submission: matches, and elsewhere --prior, corrected from them.",
)
@force_option
@json_option
def match_file(
    file: str,
    out: str,
    prior: str | None,
    prior_column: str | None,
    fill: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Decode exact pressures by inverting the PID controller.

    The output has a row for each row of FILE: id, pressure (empty if not matched), the method
    that found it, and the controller's kp, ki and target. With --fill it has only id and pressure,
    and none is empty. Pressures in FILE serve only to count wrong matches.
    """
    if prior_column is not None and prior is None:
        raise click.UsageError(f"--prior-column requires --prior; got only {prior_column!r}.")
    if fill and prior is None:
        raise click.UsageError("--fill requires --prior, the submission to improve; got none.")
    from tasks.storage.user_files import MATCHES, PREDICTIONS, check_output, open_input_file
    from vpp import tables
    from vpp.matcher.batch import get_match_columns, match_shards
    from vpp.matcher.summary import MatchSummary

    prior_pressure = None

    def write_matches(shards: Iterable["Breaths"]) -> MatchSummary:
        summary = MatchSummary()
        with output_path.write_atomically() as path, tables.open_table_writer(path) as write_shard:
            for breaths, matches in match_shards(_report_progress(shards), prior_pressure):
                write_shard(breaths, get_match_columns(matches))
                summary.add_shard(breaths, matches)
        return summary

    def write_submission(breaths: "Breaths", pressure: "np.ndarray") -> MatchSummary:
        from vpp.inference.fill import fill_from_prior

        summary = MatchSummary()
        [breaths] = _report_progress([breaths])
        pressure, matches = fill_from_prior(breaths.without_pressure(), pressure)
        with output_path.write_atomically() as path:
            tables.write_table(path, breaths, {"pressure": pressure})
        summary.add_shard(breaths, matches)
        return summary

    tables.check_table_name(out)
    output_path = check_output(
        out, [file, prior], kind=PREDICTIONS if fill else MATCHES, force=force
    )
    with open_input_file(file) as path:
        if prior is None:
            summary = tables.consume_shards(path, write_matches, name=file)
        else:
            breaths = tables.read_breaths(path, name=file)
            with open_input_file(prior) as prior_path:
                prior_pressure = tables.read_predictions(
                    prior_path,
                    breaths,
                    name=prior,
                    breaths_name=file,
                    column=prior_column,
                    column_option="--prior-column",
                )
            if fill:
                summary = write_submission(breaths, prior_pressure)
            else:
                prior_pressure = prior_pressure[breaths.row.argsort()]
                summary = write_matches([breaths])
    fields = summary.to_dict()
    click.echo(json.dumps(fields) if as_json else format_match_summary(fields))


@click.command("score")
@click.argument("predictions")
@click.argument("truth")
@click.option("--column", metavar="NAME", help="The prediction column. Default: pressure.")
@json_option
def score_predictions(predictions: str, truth: str, column: str | None, as_json: bool) -> None:
    """Compute the MAE of predictions, overall and by lung.

    PREDICTIONS has `id` and `pressure` for every row of TRUTH, which has breaths with their
    pressures. The score is the mean absolute error (MAE) over rows with u_out = 0.
    """
    from tasks.storage.user_files import open_input_file
    from vpp.evaluation.metrics import compute_mae, compute_mae_by_lung
    from vpp.tables import read_breaths, read_predictions

    with open_input_file(predictions) as predictions_path, open_input_file(truth) as truth_path:
        breaths = read_breaths(truth_path, name=truth, need_pressure=True)
        pressure = read_predictions(
            predictions_path, breaths, name=predictions, breaths_name=truth, column=column
        )
    lung_scores = compute_mae_by_lung(breaths, pressure)
    scores = {
        "mae": compute_mae(breaths, pressure),
        "steps": sum(score.steps for score in lung_scores),
        "by_lung": [asdict(score) for score in lung_scores],
    }
    click.echo(json.dumps(scores) if as_json else format_scores(scores))


def _report_progress(shards: Iterable["Breaths"]) -> Iterator["Breaths"]:
    from vpp.matcher import describe_compilation

    breath_count = 0
    for shard in shards:
        if not breath_count and (message := describe_compilation()):
            click.echo(message, err=True)
        breath_count += len(shard)
        if sys.stderr.isatty():
            click.echo(f"Read {breath_count:,} breaths\r", nl=False, err=True)
        yield shard


COMMANDS = (simulate_breaths, match_file, score_predictions)
