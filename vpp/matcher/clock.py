"""The controller's clock offset, and detection of a regular time grid.

During the exhale the valve follows a fixed refill curve, which determines the offset:

    u_in = 5·(1 − exp(−5·(time + offset − 1.5)))    once time + offset > 1.5

With r = 0.5/dt, the link between two adjacent steps (see runs.py) depends on the levels through

    (kp + ki)·level + kp·r·jump

Only the variation of r separates the two terms. If r is constant, the gains (0, kp + ki) fit the
same u_in with every level shifted by r·jump·kp/(kp + ki), which is often an integer. The rig's dt
varies by at least 1e-5 s between typical steps.
"""

from typing import Any

import numpy as np

from vpp import rig
from vpp.matcher.jit import register_function
from vpp.matcher.precision import Precision, compute_tolerance, round_to_tick

_MIN_CONSISTENT_SAMPLES = 3
_MAX_OFFSET_SECONDS = 0.3
_MIN_JITTER_SECONDS = 2e-6
_EQUALITY_TOLERANCE_SECONDS = 1e-9
_MAX_STEP_COUNT = 32


@register_function
def find_clock_offset(
    time_step: Any, u_in: Any, precision: Precision, time_tolerance: float
) -> tuple[float, bool]:
    """Return the clock offset in seconds, or NaN, and whether it is exact.

    `time_step` and `u_in` are one breath's columns, (steps,). The first three refill samples must
    agree on the offset.
    """
    offset, offset_tolerance, sample_count = np.nan, np.inf, 0
    for t in range(len(time_step)):
        if time_step[t] < rig.REFILL_START or not 0 < u_in[t] < rig.REFILL_U_IN:
            continue
        remaining_u_in = rig.REFILL_U_IN - u_in[t]
        clock = rig.REFILL_START - np.log(remaining_u_in / rig.REFILL_U_IN) / rig.REFILL_RATE
        sample_offset = clock - (time_step[t] if time_tolerance else round_to_tick(time_step[t]))
        tolerance = (
            time_tolerance
            + 2 * compute_tolerance(u_in[t], precision) / (rig.REFILL_RATE * remaining_u_in)
            + 1e-14
        )
        if sample_count == 0:
            offset, offset_tolerance = sample_offset, tolerance
        if (
            abs(sample_offset - offset) > tolerance + offset_tolerance
            or abs(sample_offset) > _MAX_OFFSET_SECONDS
        ):
            break
        sample_count += 1
        if sample_count == _MIN_CONSISTENT_SAMPLES:
            if (
                offset_tolerance < rig.CLOCK_TICK / 2
                and abs(offset - round_to_tick(offset)) <= offset_tolerance
            ):
                return round_to_tick(offset), True
            return offset, offset_tolerance < 1e-12
    return np.nan, False


@register_function
def is_regular_grid(time_step: Any, time_tolerance: float) -> bool:
    """Return whether dt is mostly constant, or takes few distinct values, over the first steps.

    `time_tolerance` bounds the rounding error of each value of `time_step`, in seconds.
    """
    dt_count = min(len(time_step), _MAX_STEP_COUNT) - 1
    constant_count, distinct_count = 0, 1
    for t in range(2, dt_count + 1):
        dt = time_step[t] - time_step[t - 1]
        change = abs(dt - (time_step[t - 1] - time_step[t - 2]))
        constant_count += change <= _MIN_JITTER_SECONDS + 4 * time_tolerance
        is_distinct = True
        for earlier in range(1, t):
            earlier_dt = time_step[earlier] - time_step[earlier - 1]
            is_distinct &= abs(dt - earlier_dt) > _EQUALITY_TOLERANCE_SECONDS
        distinct_count += is_distinct
    return 2 * constant_count >= dt_count or 4 * distinct_count <= dt_count
