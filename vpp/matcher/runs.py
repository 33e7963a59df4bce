"""Runs of adjacent unclipped steps, given the gains.

Two adjacent steps cancel the integral. With a = weight[t], the link between them is

    output[t] − (1 − a)·output[t−1] = (kp + ki·a)·error[t] − kp·(1 − a)·error[t−1]

so one level determines the next. A run starts at the only level whose successors are on the grid.
"""

from typing import NamedTuple

import numpy as np

from vpp import rig
from vpp.matcher.acceptance import OUTSIDE_NOISE_EDGE, OUTSIDE_UNKNOWN, FitEvidence, is_significant
from vpp.matcher.jit import register_function
from vpp.matcher.matches import Method
from vpp.matcher.steps import (
    PRESSURE_TOLERANCE,
    UNKNOWN_LEVEL,
    Gains,
    Steps,
    compute_error,
    compute_level,
    is_on_grid,
    is_unclipped,
    set_level,
)


class Run(NamedTuple):
    first: int
    last: int
    p_value: float


@register_function
def decode_runs(steps: Steps, gains: Gains) -> FitEvidence:
    """Decode every significant run of `steps`, and return their combined evidence for `gains`."""
    p_value, shift_tolerance = 1.0, np.inf
    first = 0
    while first < len(steps) - 1:
        run = _find_run(steps, gains, first)
        first = run.last + 1
        if run.last == run.first:
            continue
        p_value *= run.p_value
        run = _trim_run(steps, gains, run)
        for t in range(run.first + 1, run.last + 1):
            weight = steps[t].weight
            shift_gain = (gains.kp + gains.ki) * weight / (gains.kp + gains.ki * weight)
            shift_tolerance = min(
                shift_tolerance, _compute_link_tolerance(steps, gains, t) / shift_gain
            )
        _store_run(steps, gains, run)
    return FitEvidence(p_value, shift_tolerance)


@register_function
def propagate_links(steps: Steps, gains: Gains, first: int, level: int) -> Run:
    """Return the run from `level` at step `first`, and set its `candidate_level` fields."""
    steps[first].candidate_level = level
    last, p_value = first, 1.0
    for t in range(first + 1, len(steps)):
        solved_level, tolerance = _solve_link(steps, gains, t, level)
        if not is_on_grid(solved_level, tolerance):
            break
        level = int(np.rint(solved_level))
        steps[t].candidate_level = level
        # A constant or alternating pressure repeats its equations.
        if t == first + 1 or (
            level != steps[t - 1].candidate_level and level != steps[t - 2].candidate_level
        ):
            p_value *= min(1.0, 2 * tolerance)
        last = t
    return Run(first, last, p_value)


@register_function
def compute_weight_tolerance(steps: Steps, t: int) -> float:
    """Return the maximum error of weight[t] that rounded times cause."""
    return (steps[t].time_tolerance + steps[t - 1].time_tolerance) / rig.INTEGRAL_SECONDS


@register_function
def _solve_link(steps: Steps, gains: Gains, t: int, previous_level: int) -> tuple[float, float]:
    """Return the unrounded level at step `t`, given `previous_level`, and its tolerance."""
    previous, step = steps[t - 1], steps[t]
    integral_term = previous.output - (
        gains.kp * compute_error(previous, gains, previous_level) if gains.kp else 0.0
    )
    gain = gains.kp + gains.ki * step.weight
    error = (step.output - (1 - step.weight) * integral_term) / gain
    tolerance = step.output_tolerance + previous.output_tolerance + 2 * gain * PRESSURE_TOLERANCE
    tolerance += compute_weight_tolerance(steps, t) * abs(gains.ki * error - integral_term)
    return compute_level(step, gains, error), tolerance / (gain * rig.PRESSURE_STEP)


@register_function
def _compute_link_tolerance(steps: Steps, gains: Gains, t: int) -> float:
    return _solve_link(steps, gains, t, steps[t - 1].candidate_level)[1]


@register_function
def _compute_level_sensitivity(steps: Steps, gains: Gains, t: int) -> float:
    """Return the derivative of level[t] with respect to level[t − 1]."""
    return gains.kp * (1 - steps[t].weight) / (gains.kp + gains.ki * steps[t].weight)


@register_function
def _find_run(steps: Steps, gains: Gains, first: int) -> Run:
    """Return the unique significant run from step `first`, or a run of length zero."""
    intercept, tolerance = _solve_link(steps, gains, first + 1, 0)
    if np.isnan(intercept):
        return Run(first, first, 1.0)
    candidate_count = (
        rig.LEVEL_COUNT if gains.kp else 1
    )  # with kp = 0 the first level has no effect
    max_tolerance = (
        max(tolerance, _solve_link(steps, gains, first + 1, candidate_count - 1)[1]) + 1e-11
    )
    sensitivity = _compute_level_sensitivity(steps, gains, first + 1)
    start_level, solution_count = UNKNOWN_LEVEL, 0
    for level in range(candidate_count):
        if is_on_grid(intercept + sensitivity * level, max_tolerance):
            run = propagate_links(steps, gains, first, level)
            if is_significant(steps, candidate_count * run.p_value, OUTSIDE_UNKNOWN):
                start_level, solution_count = level, solution_count + 1
    return (
        propagate_links(steps, gains, first, start_level)
        if solution_count == 1
        else Run(first, first, 1.0)
    )


@register_function
def _trim_run(steps: Steps, gains: Gains, run: Run) -> Run:
    """Return `run` without the steps at each end that could be noise and fit by coincidence."""
    first, last = run.first, run.last

    borders_noise = last + 1 < len(steps) and is_unclipped(steps[last + 1])
    p_value = 1.0
    while last > first:
        p_value *= min(1.0, 2 * _compute_link_tolerance(steps, gains, last))
        if is_significant(steps, p_value, OUTSIDE_UNKNOWN if borders_noise else OUTSIDE_NOISE_EDGE):
            break
        last -= 1

    borders_noise = first > 1 and is_unclipped(steps[first - 1])
    p_value = 1.0
    while first < last:
        sensitivity = _compute_level_sensitivity(steps, gains, first + 1) if gains.kp else 1.0
        p_value *= min(1.0, 2 * _compute_link_tolerance(steps, gains, first + 1) / sensitivity)
        if is_significant(steps, p_value, OUTSIDE_UNKNOWN if borders_noise else OUTSIDE_NOISE_EDGE):
            break
        first += 1
    return Run(first, last, run.p_value)


@register_function
def _store_run(steps: Steps, gains: Gains, run: Run) -> None:
    """Store the candidate levels of `run`, with their integral terms and links."""
    if run.first == run.last:
        return
    for t in range(run.first, run.last + 1):
        step = steps[t]
        step.is_linked = t > run.first
        step.integral_term = step.output
        step.integral_term_tolerance = step.output_tolerance + gains.kp * PRESSURE_TOLERANCE
        if gains.kp:
            step.integral_term -= gains.kp * compute_error(step, gains, step.candidate_level)
        if gains.kp or t > run.first:
            set_level(step, step.candidate_level, Method.PI)
