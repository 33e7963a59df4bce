"""The simulator's sampling times, and detection of simulated breaths from those times.

A simulated breath's intervals are independent: period + jitter·(Exp(1) − 1), with one of three
periods. The rig's periods spread around those, and its jitter is neither exponential nor
independent. So every simulated breath carries a signature in `time_step` alone, which survives a
change of file format, ids or row order. Files from earlier releases depend on it staying as it is.
"""

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths

STEP_COUNT = 80
PERIODS_SECONDS = (0.0318, 0.0335, 0.034)
MIN_JITTER_SECONDS, MAX_JITTER_SECONDS = 2e-5, 6e-4

_MAX_SAMPLE_BREATHS = 2000
_MIN_BREATH_INTERVALS = 15
_MIN_POPULATION_BREATHS = 30
# A few truncated real breaths can pass by chance, so they need this many intervals in all.
_MIN_TOTAL_INTERVALS = 300


def draw_times(rng: np.random.Generator, is_reset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `time_step` as (steps, breaths), and each breath's clock offset.

    `is_reset` (breaths,) marks the breaths whose controller has just been reset.
    """
    breath_count = len(is_reset)
    period = rng.choice(PERIODS_SECONDS, breath_count)
    jitter = np.exp(
        rng.uniform(np.log(MIN_JITTER_SECONDS), np.log(MAX_JITTER_SECONDS), breath_count)
    )
    dt = period + jitter * (rng.exponential(1, (STEP_COUNT, breath_count)) - 1)
    stalled_indices = np.flatnonzero(rng.random(breath_count) < 0.002)
    dt[rng.integers(1, STEP_COUNT, len(stalled_indices)), stalled_indices] = rng.uniform(
        0.04, 0.25, len(stalled_indices)
    )
    dt[0] = 0
    reset_offset = rng.uniform(0.0015, 0.0035, breath_count)
    offset = np.where(is_reset, reset_offset, rng.uniform(0, 1, breath_count) * period)
    return rig.round_to_tick(dt.cumsum(axis=0)), rig.round_to_tick(offset)


def is_simulated(breaths: Breaths) -> bool:
    """Return whether most of `breaths` have the simulator's timing."""
    eligible_indices = np.flatnonzero(breaths.length > _MIN_BREATH_INTERVALS)
    if 2 * len(eligible_indices) <= len(breaths):
        return False
    if len(eligible_indices) > _MAX_SAMPLE_BREATHS:
        eligible_indices = np.random.default_rng(0).choice(
            eligible_indices, _MAX_SAMPLE_BREATHS, replace=False
        )
    bounds = breaths.bounds
    intervals = [
        np.diff(breaths.time_step[bounds[i] : bounds[i + 1]][:STEP_COUNT]) for i in eligible_indices
    ]
    if len(intervals) >= _MIN_POPULATION_BREATHS and _has_simulator_periods(intervals):
        return True
    passing_counts = [len(dt) for dt in intervals if _has_simulator_jitter(dt)]
    is_sufficient = STEP_COUNT - 1 in passing_counts or sum(passing_counts) >= _MIN_TOTAL_INTERVALS
    return is_sufficient and len(passing_counts) >= 0.75 * len(intervals)


def format_simulation_mismatch(model_name: str, input_name: str) -> str:
    """Return the message for a model trained on simulated breaths that gets other inputs."""
    return (
        f"{model_name} was trained on simulated breaths, but the breaths of {input_name} are not "
        "recognised as simulated, so its predictions for them are unreliable."
    )


def _has_simulator_periods(intervals: list[np.ndarray]) -> bool:
    """Test the mean intervals, which rounding barely changes, against `PERIODS_SECONDS`."""
    residuals = np.array([dt.mean() for dt in intervals])[:, None] - PERIODS_SECONDS
    tolerances = 2.2e-4 / np.sqrt([len(dt) for dt in intervals])  # admits 4 in 5 simulated breaths
    fractions = (np.abs(residuals) < tolerances[:, None]).mean(axis=0)
    return bool(fractions.sum() > 0.6 and fractions.min() > 0.1)


def _has_simulator_jitter(dt: np.ndarray) -> bool:
    """Test one breath's intervals for an exponential distribution and for independence."""
    ordered, count = np.sort(dt), len(dt) - 1
    for period in PERIODS_SECONDS:
        jitter = (period - ordered[0]) * len(dt) / count
        if not 0.7 * MIN_JITTER_SECONDS < jitter < 1.1 * MAX_JITTER_SECONDS:
            continue
        # The offset separates ties, and the cap keeps one stall from deciding the result.
        scaled = np.minimum((ordered[1:] - ordered[0]) / jitter + 0.25 / count, 8)
        log_terms = np.log(-np.expm1(-scaled)) - scaled[::-1]
        anderson_darling = -count - np.mean((2 * np.arange(count) + 1) * log_terms)
        # The exponential's likelihood exceeds that of the best-fitting normal distribution.
        beats_normal = 2 * np.pi * np.e * scaled.var() > np.exp(2 * scaled.mean())
        if anderson_darling < 4.5 and beats_normal:
            ranks = dt.argsort().argsort() - count / 2
            correlations = [ranks[lag:] @ ranks[:-lag] / (ranks @ ranks) for lag in (1, 2, 3)]
            return bool(len(dt) * np.square(correlations).sum() < 14)  # Box-Pierce, p = 0.003
    return False
