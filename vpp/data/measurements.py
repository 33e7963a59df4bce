"""Per-breath statistics of the inputs, which both fitting and checking a profile use."""

from dataclasses import dataclass

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths

PERIOD_INTERVALS = 32  # from the breath's start, so that a truncated breath gets the same period


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Every array has shape (breaths,). NaN means that the breath doesn't show the value."""

    start_seconds: np.ndarray
    period_seconds: np.ndarray  # the mean interval between steps, without stalls
    first_u_out: np.ndarray
    inhale_count: np.ndarray  # the number of separate runs of u_out = 0
    inhale_steps: np.ndarray  # up to and including the last scored step
    inhale_seconds: np.ndarray  # NaN if the breath ends before its inhale does
    scored_seconds: np.ndarray  # up to the last scored step: a lower bound of inhale_seconds
    peak_u_in: np.ndarray  # over the scored steps
    refill_u_in: np.ndarray  # the plateau of the exhale's refill curve


def measure_breaths(breaths: Breaths) -> Measurements:
    starts, scored, time_step = breaths.bounds[:-1], breaths.scored, breaths.time_step
    inhale_begins = scored & np.roll(breaths.u_out, 1)
    inhale_begins[starts] = scored[starts]
    inhale_steps = np.maximum.reduceat((breaths.step + 1) * scored, starts)
    has_exhale = (inhale_steps > 0) & (inhale_steps < breaths.length)
    inhale_end = time_step[starts + inhale_steps * has_exhale]
    return Measurements(
        start_seconds=time_step[starts],
        period_seconds=_measure_period(breaths),
        first_u_out=breaths.u_out[starts].astype(np.int64),
        inhale_count=np.add.reduceat(inhale_begins, starts, dtype=np.int64),
        inhale_steps=inhale_steps,
        inhale_seconds=np.where(has_exhale, inhale_end - time_step[starts], np.nan),
        scored_seconds=time_step[starts + np.maximum(inhale_steps - 1, 0)] - time_step[starts],
        peak_u_in=np.maximum.reduceat(breaths.u_in * scored, starts),
        refill_u_in=_measure_refill(breaths),
    )


def _measure_period(breaths: Breaths) -> np.ndarray:
    """Return the mean interval without the longest eighth, and at least the longest two."""
    times = breaths.pad_to_window(breaths.time_step, PERIOD_INTERVALS + 1, np.nan)
    intervals = np.sort(np.diff(times, axis=1), axis=1)  # NaN sorts last
    interval_count = np.minimum(breaths.length - 1, PERIOD_INTERVALS)
    kept_count = np.maximum(interval_count - np.maximum(2, -(-interval_count // 8)), 1)
    return (
        intervals.sum(axis=1, where=np.arange(PERIOD_INTERVALS) < kept_count[:, None]) / kept_count
    )


def _measure_refill(breaths: Breaths) -> np.ndarray:
    """Return the last `u_in` of each breath whose exhale has the shape of the rig's refill.

    The valve is closed until `REFILL_START` and then rises to a plateau that is equal in all
    breaths. Any increasing transformation that maps 0 to 0 keeps that shape and moves the plateau,
    so one breath shows the scale of `u_in`, which its peak cannot: real peaks range from 0 to 100.
    """
    starts, ends, u_in = breaths.bounds[:-1], breaths.bounds[1:] - 1, breaths.u_in
    seconds = breaths.time_step - rig.REFILL_START
    plateau = u_in[ends]

    def compute_max_until(limit_seconds: float) -> np.ndarray:
        return np.maximum.reduceat(u_in * ((seconds > 0) & (seconds < limit_seconds)), starts)

    opens_early = (seconds > -0.4) & (seconds < -0.05) & (u_in > 0)
    stops_rising = (seconds > 0.05) & ((u_in == 0) | (u_in < np.roll(u_in, 1)))
    has_shape = (
        ~np.logical_or.reduceat(opens_early | stops_rising, starts)
        & (seconds[ends] > 0.8)
        & (compute_max_until(0.12) < 0.85 * plateau)
        & (compute_max_until(0.25) > 0.55 * plateau)
        & (compute_max_until(0.6) > 0.9 * plateau)
    )
    return np.where(has_shape, plateau, np.nan)
