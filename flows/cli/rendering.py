"""Results as text for standard output. The classes that compute them hold no layout."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from io import StringIO
from textwrap import fill
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from tasks.runs.comparison import Comparison, LungComparison
    from tasks.runs.search_ranking import SearchResult
    from tasks.runs.summary import RunSummary
    from tasks.tracking.run_versions import RunVersion
    from vpp.doctor.finding import Finding
    from vpp.evaluation.run_record import RunRecord

VERDICT_COLORS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}
MAX_TEXT_WIDTH = 100
# Wider than any row, so that rich never wraps or truncates a path to fit the terminal.
_UNLIMITED_WIDTH = 1_000_000


def format_table(
    rows: Iterable[Sequence[str]], header: Sequence[str] = (), text_columns: Collection[int] = ()
) -> str:
    """Return `rows` as aligned columns, with each cell verbatim and on one line.

    The columns whose indices are in `text_columns` are left-aligned; the others hold numbers.
    """
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False, show_header=bool(header))
    for row in rows:
        table.add_row(*row)
    for index, column in enumerate(table.columns):
        column.justify = "left" if index in text_columns else "right"
    output = StringIO()
    console = Console(
        file=output,
        width=_UNLIMITED_WIDTH,
        height=1,  # without it, rich ignores `width` when TERM=dumb
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def format_definitions(title: str, rows: Sequence[tuple[str, str]]) -> str:
    """Return the (term, description) `rows` under `title`, in the layout of `--help`."""
    formatter = click.HelpFormatter(max_width=MAX_TEXT_WIDTH)
    with formatter.section(title):
        formatter.write_dl(rows)
    return formatter.getvalue().rstrip("\n")


def format_run_summary(summary: "RunSummary") -> str:
    return format_table(summary.format_rows().items(), text_columns=(0, 1))


def format_run_list(
    records: Sequence["RunRecord"], versions: Mapping[str, "RunVersion"] | None
) -> str:
    """Return a row for each of `records`. `versions` is None if the registry is unavailable."""
    from tasks.runs.run_settings import get_recipe_name

    rows = []
    for record in records:
        version = versions.get(record.name) if versions else None
        model = "?" if versions is None else version.uri if version else "none"
        simulated_label = " (simulated)" if record.simulated and not record.demo else ""
        rows.append(
            (
                record.name,
                get_recipe_name(record),
                f"{record.evaluation.mae:.4f}",
                str(len(record.trials)),
                model + (" (champion)" if version and version.is_champion else ""),
                record.train + simulated_label,
            )
        )
    header = ("Run", "Recipe", "Out-of-fold MAE", "Trials", "Model", "Trained on")
    return format_table(rows, header, text_columns=(0, 1, 4, 5))


def format_comparison(comparison: "Comparison") -> str:
    first, second = comparison.first, comparison.second
    rows = [("Run", first.run, second.run)]
    rows += [
        (key, _format_setting(pair.first), _format_setting(pair.second))
        for key, pair in comparison.settings.items()
    ]
    if first.holdout_mae is not None and second.holdout_mae is not None:
        rows.append(("Holdout MAE", f"{first.holdout_mae:.4f}", f"{second.holdout_mae:.4f}"))
    settings = format_table(rows, ("", "First", "Second"), text_columns=(0, 1, 2))

    def format_mae_row(
        label: str, first_mae: float, second_mae: float, result: "Comparison | LungComparison"
    ) -> tuple[str, ...]:
        interval = "{:+.4f} to {:+.4f}".format(*result.interval)
        difference = f"{result.mae_difference:+.4f}"
        return label, f"{first_mae:.4f}", f"{second_mae:.4f}", difference, interval

    mae_rows = [format_mae_row("All breaths", first.cv_mae, second.cv_mae, comparison)]
    mae_rows += [
        format_mae_row(
            f"R {lung.resistance:g}, C {lung.compliance:g}", lung.first_mae, lung.second_mae, lung
        )
        for lung in comparison.by_lung
    ]
    title = "Out-of-fold MAE" + (" (SIMULATED)" if comparison.simulated else "")
    header = (title, "First", "Second", "Difference", "95% over breaths")
    return "\n\n".join([settings, format_table(mae_rows, header, [0]), comparison.verdict])


def _format_setting(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_search_result(result: "SearchResult") -> str:
    rows = [
        (
            "failed" if score.validation_mae is None else f"{score.validation_mae:.4f}",
            f"{score.finished}/{score.trials}",
            " ".join(f"{key}={value}" for key, value in score.settings.items()),
        )
        for score in result.ranking
    ]
    table = format_table(rows, ("Validation MAE", "Finished", "Hyperparameters"), text_columns=[2])
    note = "The best candidate was selected on the first fold, so its MAE there is optimistic."
    return f"{table}\n\n{note}\nRecipe: {result.recipe}"


def format_match_summary(summary: Mapping[str, Any]) -> str:
    """Return the text form of `summary`, the object that `vpp match --json` prints."""
    scored_count, has_truth = summary["scored_steps"], summary["wrong"] is not None
    headline = (
        f"Matched {summary['matched']:,} of {scored_count:,} scored steps "
        f"({summary['matched_share']:.1%}) in {summary['breaths']:,} breaths"
    ) + (f", {summary['wrong']:,} wrong." if has_truth else ".")
    rows = [
        [method, f"{counts['matched']:,}", f"{counts['matched'] / scored_count:.1%}"]
        + ([f"{counts['wrong']:,}"] if has_truth else [])
        for method, counts in summary["by_method"].items()
    ]
    header = ["Method", "Steps", "Fraction"] + (["Wrong"] if has_truth else [])
    table = format_table(rows, header, text_columns=[0]) if rows else ""
    notes = "\n".join([summary["precision"], *summary["warnings"]])
    return "\n\n".join(filter(None, [headline, table, notes]))


def format_scores(scores: Mapping[str, Any]) -> str:
    """Return the text form of `scores`, the object that `vpp score --json` prints."""
    rows = [
        (
            f"{lung['resistance']:g}",
            f"{lung['compliance']:g}",
            f"{lung['steps']:,}",
            f"{lung['mae']:.6f}",
        )
        for lung in scores["by_lung"]
    ]
    table = format_table(rows, ("R", "C", "Steps", "MAE"))
    return f"MAE {scores['mae']:.6f} over {scores['steps']:,} scored steps.\n\n{table}"


def format_finding(finding: "Finding") -> str:
    color = VERDICT_COLORS[finding.verdict]
    verdict = click.style(f"{finding.verdict.upper():<5}", fg=color, bold=True)
    line = f"{verdict} {click.style(finding.check, bold=True)}: {finding.detail}"
    if not finding.advice:
        return line
    advice = fill(
        finding.advice,
        MAX_TEXT_WIDTH,
        initial_indent="      → ",
        subsequent_indent=" " * 8,
        break_long_words=False,  # advice can hold a path
        break_on_hyphens=False,
    )
    return f"{line}\n{advice}"
