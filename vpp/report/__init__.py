"""One self-contained HTML page for a run."""

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from vpp.data.breaths import Breaths
from vpp.evaluation.durations import format_duration
from vpp.evaluation.metrics import sum_errors_by_breath
from vpp.evaluation.run_record import RunRecord
from vpp.inference.prediction import Prediction
from vpp.report import figures, tables
from vpp.report.trials import build_trial_rows, plot_learning_curves

EXAMPLE_BREATH_COUNT = 3  # typical breaths, and as many of the worst
ZERO_ERROR_TOLERANCE = 1e-3  # cmH₂O summed over a breath; covers the rounding of saved pressures


def render_report(record: RunRecord, breaths: Breaths, prediction: Prediction) -> str:
    """Return the HTML for `record`, its training `breaths` and their out-of-fold `prediction`."""
    environment = Environment(
        loader=PackageLoader("vpp.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_duration"] = format_duration
    environment.filters["commas"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    typical, worst = select_example_breaths(breaths, prediction)
    return environment.get_template("page.html").render(
        run=record,
        evaluation=record.evaluation,
        breath_count=len(breaths),
        scored_step_count=int(breaths.scored.sum()),
        stages=tables.build_stage_rows(record.evaluation.by_stage),
        coverage=tables.build_coverage_rows(breaths, prediction),
        unmatched_rows=tables.build_unmatched_rows(breaths, prediction),
        worst_decile_fraction=_compute_worst_decile_fraction(breaths, prediction),
        step_figure=figures.plot_mae_by_step(breaths, prediction),
        typical_figure=figures.plot_breaths(breaths, prediction, typical),
        worst_figure=figures.plot_breaths(breaths, prediction, worst),
        curves_figure=plot_learning_curves(record.trials),
        trials=build_trial_rows(record.trials),
    )


def select_example_breaths(
    breaths: Breaths, prediction: Prediction
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `breaths` at the quartiles of MAE, and of those with the highest.

    Breaths whose `prediction` is exact are excluded, unless all are exact.
    """
    error_sums, step_counts = sum_errors_by_breath(breaths, prediction.pressure)
    has_error = error_sums > ZERO_ERROR_TOLERANCE
    candidates = np.flatnonzero(has_error if has_error.any() else step_counts)
    ranked = candidates[np.argsort(error_sums[candidates] / step_counts[candidates], kind="stable")]
    quartiles = np.unique(
        np.arange(1, EXAMPLE_BREATH_COUNT + 1) * len(ranked) // (EXAMPLE_BREATH_COUNT + 1)
    )
    return ranked[quartiles], ranked[::-1][:EXAMPLE_BREATH_COUNT]


def _compute_worst_decile_fraction(breaths: Breaths, prediction: Prediction) -> float:
    """Return the fraction of the total absolute error that the worst 10% of `breaths` have."""
    error_sums = np.sort(sum_errors_by_breath(breaths, prediction.pressure)[0])
    return error_sums[len(error_sums) * 9 // 10 :].sum() / (error_sums.sum() or 1)
