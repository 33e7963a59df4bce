"""The built-in features. Each maps a `Block` to named columns, which stored models look up."""

from collections.abc import Sequence

import numpy as np

from vpp.features.block import Block, Columns, shift_steps
from vpp.rig import COMPLIANCES, RESISTANCES, U_IN_MAX

QUANTILES = {"min": 0, "q20": 0.2, "q25": 0.25, "q50": 0.5, "q90": 0.9, "q95": 0.95, "max": 1}
TIMING_STEP_COUNT = 28  # within the inhale, so that a file without the exhale gives the same values
TYPICAL_INTERVAL_SECONDS = 0.033
MIN_JITTER_SECONDS = 2e-5  # keeps a rounded `time_step` near the range of recorded ones


def get_raw_columns(block: Block) -> Columns:
    """Return `time_step`, `u_in` and `u_out` unchanged."""
    return {"time_step": block.time_step, "u_in": block.u_in, "u_out": block.u_out}


def compute_step_index(block: Block) -> Columns:
    """Return the index of each step in its breath."""
    return {"step": np.broadcast_to(np.arange(block.u_in.shape[1]), block.u_in.shape)}


def compute_dt(block: Block) -> Columns:
    """Return the seconds since the previous step."""
    return {"dt": block.dt}


def compute_timing_statistics(block: Block) -> Columns:
    """Return statistics of a breath's first sampling intervals, which identify its recording.

    Recordings differ in ways that no column shows, such as the supply pressure.
    """
    intervals = np.diff(block.time_step[:, :TIMING_STEP_COUNT], axis=1)
    if not intervals.size:
        intervals = np.full((len(intervals), 1), TYPICAL_INTERVAL_SECONDS)
    median = np.median(intervals, axis=1)
    deviations = intervals - median[:, None]
    return {
        "dt_median": median,
        "dt_min": intervals.min(axis=1),
        "dt_jitter_log": np.log(np.median(np.abs(deviations), axis=1) + MIN_JITTER_SECONDS),
        "dt_excess_log": np.log(deviations.max(axis=1) + MIN_JITTER_SECONDS),
    }


def compute_lags(block: Block, max_lag: int) -> Columns:
    """Return `u_in` shifted by up to `max_lag` steps in each direction."""
    return {
        f"u_in_lag_{lag}": shift_steps(block.u_in, lag)
        for lag in range(-max_lag, max_lag + 1)
        if lag
    }


def compute_differences(block: Block, max_lag: int) -> Columns:
    """Return `u_in[t] − u_in[t − lag]` for each lag from 1 to `max_lag`."""
    return {
        f"u_in_diff_{lag}": block.u_in - shift_steps(block.u_in, lag)
        for lag in range(1, max_lag + 1)
    }


def compute_ratios(block: Block) -> Columns:
    """Return `min(u_in[t] / u_in[t − lag], 2) − 1` for eight lags, with 0/0 taken as 1."""
    columns = {}
    for lag in (1, 3, 5, 7, -1, -3, -5, -7):
        # With this minimum divisor, x/0 is clipped to 1 and 0/0 gives 0.
        lagged = shift_steps(block.u_in, lag)
        relative_change = (block.u_in - lagged) / np.maximum(lagged, 1e-300)
        columns[f"u_in_ratio_{lag}"] = np.minimum(relative_change, 1)
    return columns


def compute_rolling_mean(block: Block) -> Columns:
    """Return the mean of the last 5 values of `u_in`, or of fewer at the start of a breath."""
    total = block.u_in.cumsum(axis=1)
    count = np.minimum(np.arange(total.shape[1]) + 1, 5)
    return {"u_in_rolling_mean": (total - shift_steps(total, 5)) / count}


def compute_valve_opening(block: Block) -> Columns:
    """Return log(1 + `u_in`) and a clipping indicator (−1, 0 or 1), since flow is nonlinear."""
    return {
        "u_in_log": np.log1p(block.u_in),
        "u_in_stop": (block.u_in >= U_IN_MAX) - (block.u_in <= 0).astype(np.float64),
    }


def compute_cumulative_sums(block: Block) -> Columns:
    """Return the cumulative sum of `u_in` and its integral over time, as proxies for volume."""
    return {
        "u_in_sum": block.u_in.cumsum(axis=1),
        "u_in_integral": (block.u_in * block.dt).cumsum(axis=1),
    }


def compute_time_weighted_sums(block: Block) -> Columns:
    """Return cumulative sums of `u_in`, weighted towards late and towards early steps."""
    late_sum = (block.time_step * block.u_in).cumsum(axis=1)
    return {
        "late_sum": late_sum,
        "early_sum": ((1.5 - block.time_step) * block.u_in).cumsum(axis=1),
        "late_sum_left": late_sum[:, -1:] - late_sum,
    }


def compute_linear_lung_terms(block: Block) -> Columns:
    """Return the log volume, and a linear lung's elastic and resistive pressure terms."""
    volume = (block.u_in * block.dt).cumsum(axis=1)
    return {
        "volume_log": np.log1p(volume),
        "elastic": volume / block.compliance[:, None],
        "resistive": np.sqrt(block.u_in * block.resistance[:, None]),
    }


def encode_lung(block: Block) -> Columns:
    """Return R and C, one-hot encoded."""
    return _encode_one_hot("R", block.resistance, RESISTANCES) | _encode_one_hot(
        "C", block.compliance, COMPLIANCES
    )


def encode_lung_pairs(block: Block) -> Columns:
    """Return the pair (R, C), one-hot encoded."""
    resistances = _encode_one_hot("R", block.resistance, RESISTANCES)
    compliances = _encode_one_hot("C", block.compliance, COMPLIANCES)
    return {f"{r}_{c}": resistances[r] * compliances[c] for r in resistances for c in compliances}


def compute_conductance(block: Block) -> Columns:
    """Return R⁻⁴, as in the published autoencoder features."""
    return {"inverse_R4": block.resistance**-4.0}


def _encode_one_hot(name: str, values: np.ndarray, levels: Sequence[int]) -> Columns:
    """Return the Lagrange basis of log(`values`): one-hot at `levels`, and distinct elsewhere."""
    position, nodes = np.log(values), np.log(levels)
    return {
        f"{name}_{level}": np.prod(
            [(position - other) / (node - other) for other in nodes if other != node], axis=0
        )
        for level, node in zip(levels, nodes, strict=True)
    }


def compute_breath_statistics(block: Block) -> Columns:
    """Return the breath's maximum `u_in`, and each step's distance below the maximum and mean."""
    max_u_in = block.u_in.max(axis=1)
    return {
        "u_in_max": max_u_in,
        "u_in_below_max": max_u_in[:, None] - block.u_in,
        "u_in_below_mean": block.u_in.mean(axis=1, keepdims=True) - block.u_in,
    }


def compute_phase_statistics(block: Block) -> Columns:
    """Return statistics of `u_in` over the inhale and the exhale; 0 if there are too few steps."""
    return {
        f"{phase}_{name}": column
        for phase, phase_mask in [("inhale", block.u_out == 0), ("exhale", block.u_out == 1)]
        for name, column in _compute_statistics(block.u_in, phase_mask).items()
    }


def _compute_statistics(u_in: np.ndarray, phase_mask: np.ndarray) -> Columns:
    breath_indices, count = np.arange(len(u_in)), phase_mask.sum(axis=1)
    columns = _compute_quantiles(u_in, phase_mask, count) | _compute_moments(
        u_in, phase_mask, count
    )
    columns["median"] = columns["q50"]  # the published set has both
    columns["first"] = u_in[breath_indices, phase_mask.argmax(axis=1)]
    columns["last"] = u_in[breath_indices, -1 - phase_mask[:, ::-1].argmax(axis=1)]
    return {"count": count} | {name: column * (count > 0) for name, column in columns.items()}


def _compute_quantiles(u_in: np.ndarray, phase_mask: np.ndarray, count: np.ndarray) -> Columns:
    # One sort gives every quantile; np.nanquantile would loop over the breaths in Python.
    sorted_u_in = np.sort(np.where(phase_mask, u_in, u_in.max()), axis=1)
    position = np.maximum(count - 1, 0)[:, None] * np.array(list(QUANTILES.values()))
    below = np.take_along_axis(sorted_u_in, np.floor(position).astype(int), axis=1)
    above = np.take_along_axis(sorted_u_in, np.ceil(position).astype(int), axis=1)
    return dict(zip(QUANTILES, (below + (above - below) * (position % 1)).T, strict=True))


def _compute_moments(u_in: np.ndarray, phase_mask: np.ndarray, count: np.ndarray) -> Columns:
    """Return the mean, standard deviation and skew, with pandas' bias corrections."""
    mean = (u_in * phase_mask).sum(axis=1) / np.maximum(count, 1)
    centred = (u_in - mean[:, None]) * phase_mask
    squared = centred * centred
    std = np.sqrt(squared.sum(axis=1) / np.maximum(count - 1, 1))
    skew = np.divide(
        count * (squared * centred).sum(axis=1),
        (count - 1) * (count - 2) * std**3,
        out=np.zeros(len(u_in)),
        where=(count > 2) & (std > 1e-7),
    )
    return {"mean": mean, "std": std, "skew": skew}
