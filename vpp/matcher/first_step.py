"""Step 0, where the target is still rising and the integral carries over from the previous breath.

    output[0] = kp·(5 + (target − 5)·min(1, 33·clock) − pressure) + integral_term[0]

The integral term follows from step 1, or is zero if the controller has just started. If the exhale
does not determine the clock, it is the unique integer number of ticks that fits a level.
"""

import numpy as np

from vpp import rig
from vpp.matcher.acceptance import OUTSIDE_NOISE_EDGE, OUTSIDE_UNKNOWN, is_significant
from vpp.matcher.gaps import find_next_reading, solve_gap
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import Lattice
from vpp.matcher.matches import Method
from vpp.matcher.runs import compute_weight_tolerance
from vpp.matcher.steps import (
    PRESSURE_TOLERANCE,
    Gains,
    Steps,
    compute_error,
    compute_level,
    convert_to_pressure,
    has_integral_term,
    has_level,
    is_on_grid,
    set_level,
)

_RISE_PER_TICK = rig.TARGET_RISES_PER_SECOND * rig.CLOCK_TICK
# A controller that has just started has a clock offset below 0.004 s.
_MAX_ZERO_INTEGRAL_RISE = rig.TARGET_RISES_PER_SECOND * 0.004


@register_function
def decode_first_step(steps: Steps, gains: Gains) -> None:
    """Decode step 0 by propagating the integral term backwards from step 1."""
    if gains.ki == 0:
        _solve_first_level(steps, gains, 0.0, 0.0)
    elif len(steps) > 1 and has_level(steps[1]) and has_integral_term(steps[1]):
        step = steps[1]
        error = compute_error(step, gains, step.level)
        integral_term = (step.integral_term - gains.ki * step.weight * error) / (1 - step.weight)
        tolerance = step.integral_term_tolerance + gains.ki * step.weight * PRESSURE_TOLERANCE
        tolerance += compute_weight_tolerance(steps, 1) * abs(gains.ki * error - integral_term)
        _solve_first_level(steps, gains, integral_term, tolerance / (1 - step.weight))


@register_function
def decode_zero_integral_start(steps: Steps, gains: Gains, lattice: Lattice) -> None:
    """Assume that the integral is zero at step 0, and keep that if a decoded level confirms it."""
    step = steps[0]
    if has_integral_term(step) or step.rise > _MAX_ZERO_INTEGRAL_RISE:
        return
    _solve_first_level(steps, gains, 0.0, 0.0)
    if has_integral_term(step):
        return
    step.integral_term, step.integral_term_tolerance = 0.0, 0.0
    if solve_gap(steps, gains, 0, find_next_reading(steps, 0, 1), lattice) == 1:
        step.integral_term = np.nan


@register_function
def _solve_first_level(
    steps: Steps, gains: Gains, integral_term: float, integral_term_tolerance: float
) -> None:
    """Set the level of step 0 from its `integral_term`, if the solution is significant."""
    step = steps[0]
    if has_level(step) or gains.kp == 0:
        return
    error = (step.output - integral_term) / gains.kp
    tolerance = (
        step.output_tolerance + integral_term_tolerance
    ) / gains.kp + 2 * PRESSURE_TOLERANCE
    outside_probability = (
        OUTSIDE_NOISE_EDGE if gains.ki == 0 or has_level(steps[1]) else OUTSIDE_UNKNOWN
    )
    if np.isnan(step.rise):
        step.rise = _find_rise(steps, gains, error, tolerance, outside_probability)
    level, tolerance = compute_level(step, gains, error), tolerance / rig.PRESSURE_STEP
    if is_on_grid(level, tolerance) and is_significant(steps, 2 * tolerance, outside_probability):
        set_level(step, int(np.rint(level)), Method.FIRST_STEP)
        step.integral_term, step.integral_term_tolerance = integral_term, integral_term_tolerance


@register_function
def _find_rise(
    steps: Steps, gains: Gains, error: float, tolerance: float, outside_probability: float
) -> float:
    """Return the unique rise, 1 or an integer number of ticks, that fits a level; otherwise NaN."""
    rise_height = gains.target - rig.PEEP
    rise_tolerance = tolerance / rise_height
    candidate_count = rise_height / rig.PRESSURE_STEP
    can_resolve_ticks = is_significant(
        steps, candidate_count * 2 * rise_tolerance / _RISE_PER_TICK, outside_probability
    )
    best_rise, solution_count = np.nan, 0
    for level in range(rig.LEVEL_COUNT):
        rise = (error + convert_to_pressure(level) - rig.PEEP) / rise_height
        rounded_rise = np.rint(rise / _RISE_PER_TICK) * _RISE_PER_TICK
        if abs(rise - 1) <= rise_tolerance and is_significant(
            steps, 2 * tolerance / rig.PRESSURE_STEP, OUTSIDE_UNKNOWN
        ):
            best_rise, solution_count = 1.0, solution_count + 1
        elif (
            can_resolve_ticks
            and 0 <= rounded_rise < 1
            and abs(rise - rounded_rise) <= rise_tolerance
        ):
            best_rise, solution_count = rounded_rise, solution_count + 1
    return best_rise if solution_count == 1 else np.nan
