"""Learning curves: all trials in one figure, and a sparkline of each in a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from vpp.evaluation.run_record import TrialRecord
from vpp.report.canvas import BLUE, GREY, ORANGE, render_as_svg

# Divided among the trials, which bounds the page's size.
MAX_POINTS_PER_METRIC = 20_000
SPARKLINE_WIDTH, SPARKLINE_HEIGHT = 240, 28


class TrialRow(NamedTuple):
    trial: TrialRecord
    epoch_count: int
    final_maes: dict[str, float]  # by curve name
    sparklines: dict[str, str]  # by curve name: the points of an SVG polyline


@render_as_svg
def plot_learning_curves(trials: Sequence[TrialRecord]) -> Figure:
    """Return the training loss, training MAE and validation MAE of `trials` by epoch."""
    figure = Figure(figsize=(12, 2.8))
    margins = {"left": 0.05, "right": 0.99, "top": 0.9, "bottom": 0.17, "wspace": 0.12}
    loss_axes, mae_axes = figure.subplots(1, 2, gridspec_kw=margins)
    series = [
        (loss_axes, "train_loss", GREY),
        (mae_axes, "train_mae", BLUE),
        (mae_axes, "validation_mae", ORANGE),
    ]
    for axes, name, colour in series:
        curves = [
            curve for trial in trials if len(curve := _downsample_curve(trial, name, len(trials)))
        ]
        alpha = np.clip(2 / np.sqrt(len(curves) or 1), 0.1, 0.9)
        axes.add_collection(LineCollection(curves, colors=colour, alpha=alpha, linewidths=1.1))
        end_points = np.array([curve[-1] for curve in curves]).reshape(-1, 2)
        axes.plot(*end_points.T, ".", color=colour, alpha=alpha)  # a curve of one epoch has no line
    for axes, title in ((loss_axes, "Training loss"), (mae_axes, "MAE, cmH₂O")):
        axes.set_title(title, y=1)
        axes.set(xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if 0 < axes.dataLim.y0 < np.inf:  # a log scale needs values, all above 0
            axes.set(yscale="log")
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
            axes.yaxis.set_major_formatter("{x:g}")
    return figure


def build_trial_rows(trials: Sequence[TrialRecord]) -> list[TrialRow]:
    """Return a table row for each of `trials`, with its final MAEs and sparklines."""
    rows = []
    for trial in trials:
        downsampled = {
            name: _downsample_curve(trial, name, len(trials))
            for name in ("train_mae", "validation_mae")
        }
        curves = {name: curve for name, curve in downsampled.items() if len(curve)}
        final_maes = {name: trial.curves[name][-1] for name in curves}
        epoch_count = max(map(len, trial.curves.values()), default=0)
        rows.append(
            TrialRow(trial, epoch_count, final_maes, _format_sparklines(curves) if curves else {})
        )
    return rows


def _downsample_curve(trial: TrialRecord, name: str, trial_count: int) -> np.ndarray:
    """Return (points, 2) evenly spaced (epoch, value) pairs of curve `name`, where it is finite."""
    values = np.array(trial.curves.get(name, []), float)
    point_count = min(len(values), 200, max(5, MAX_POINTS_PER_METRIC // trial_count))
    indices = np.linspace(0, len(values) - 1, point_count).round().astype(int)
    indices = indices[np.isfinite(values[indices])]
    return np.column_stack([indices + 1, values[indices]])


def _format_sparklines(curves: dict[str, np.ndarray]) -> dict[str, str]:
    """Return SVG polyline points for each of `curves`, on one shared log scale."""
    log_curves = {
        name: np.c_[curve[:, 0], -np.log(curve[:, 1].clip(1e-4))] for name, curve in curves.items()
    }
    all_points = np.concatenate(list(log_curves.values()))
    origin = all_points.min(axis=0)
    scale = (SPARKLINE_WIDTH, SPARKLINE_HEIGHT) / np.ptp(all_points, axis=0).clip(1e-9)
    return {
        name: " ".join(f"{x:.0f},{y:.1f}" for x, y in ((curve - origin) * scale).tolist())
        for name, curve in log_curves.items()
    }
