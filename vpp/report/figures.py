"""Plots of the MAE by step and of single breaths."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vpp.data.breaths import Breaths
from vpp.evaluation.metrics import compute_mae
from vpp.inference.prediction import Prediction
from vpp.report.canvas import BLUE, GREEN, GREY, INK, ORANGE, render_as_svg

MAX_STEPS = 300  # plotted per breath


@render_as_svg
def plot_mae_by_step(breaths: Breaths, prediction: Prediction) -> Figure:
    """Return the MAE and matched fraction of `prediction` at each scored step of `breaths`."""
    step = breaths.step
    rows = np.flatnonzero(breaths.scored & (step < MAX_STEPS))
    step = step[rows]
    breath_counts = np.bincount(step)
    steps = np.flatnonzero(breath_counts)
    error_sums = np.bincount(step, np.abs(prediction.pressure[rows] - breaths.truth[rows]))
    matched_counts = np.bincount(step, prediction.matched[rows])

    figure = Figure(figsize=(12, 2.8))
    margins = {"left": 0.05, "right": 0.99, "top": 0.97, "bottom": 0.17}
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1], gridspec_kw=margins)
    top.bar(steps, error_sums[steps] / breath_counts[steps], color=BLUE)
    top.set(ylabel="MAE, cmH₂O")
    bottom.plot(steps, 100 * matched_counts[steps] / breath_counts[steps], color=GREEN)
    bottom.set(xlabel="step of the inhale", ylabel="matched, %", ylim=(0, 105))
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@render_as_svg
def plot_breaths(breaths: Breaths, prediction: Prediction, indices: np.ndarray) -> Figure:
    """Return the pressure, `prediction` and `u_in` of the `breaths` at `indices`, side by side."""
    figure = Figure(figsize=(12, 3.3))
    margins = {"left": 0.05, "right": 0.99, "top": 0.91, "bottom": 0.14, "wspace": 0.14}
    axes = figure.subplots(
        2, len(indices), sharex="col", squeeze=False, height_ratios=[5, 2], gridspec_kw=margins
    )
    for index, (top, bottom) in zip(indices, axes.T, strict=True):
        selection = slice(index, index + 1)
        _draw_breath(top, bottom, breaths.take(selection), prediction.take(selection))
    axes[0, 0].set(ylabel="pressure, cmH₂O")
    axes[1, 0].set(ylabel="u_in")
    return figure


def _draw_breath(top: Axes, bottom: Axes, breath: Breaths, prediction: Prediction) -> None:
    inhale = np.flatnonzero(breath.scored)[:MAX_STEPS]
    time, predicted = breath.time_step[inhale], prediction.pressure[inhale]
    matched = prediction.matched[inhale]
    top.plot(time, breath.truth[inhale], color=INK)
    top.plot(time, predicted, color=ORANGE, linestyle=(0, (3, 2)))
    top.plot(time[matched], predicted[matched], "o", color=GREEN, markersize=4)
    top.plot(time[~matched], predicted[~matched], "o", color=ORANGE, markersize=4, mfc="white")
    top.set_title(
        f"Breath {breath.breath_id[0]} · R {breath.resistance[0]:g} · C {breath.compliance[0]:g}"
        f" · MAE {compute_mae(breath, prediction.pressure):.3f}",
        y=1,  # a fixed position skips the slow automatic title layout
    )
    top.yaxis.set_major_locator(MaxNLocator(4))
    bottom.plot(time, breath.u_in[inhale], color=GREY)
    bottom.yaxis.set_major_locator(MaxNLocator(2))
    bottom.set(xlabel="seconds")
