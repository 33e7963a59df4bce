"""One exact linear equation in several unknown levels.

A step's noise is the residual of the control law: output − kp·error − integral_term. Gaps and noise
lines both give the value of a sum

    Σ multiplier[t]·noise[t] = total

over a span of steps. One end of the span, the anchor, has no noise, and its multiplier is chosen to
cancel the integral term from before the span. The result is linear in the span's levels. At full
precision it has about 35 bits of information, and a lattice search finds the most probable levels
that satisfy it.
"""

from typing import NamedTuple

import numpy as np

from vpp import rig
from vpp.matcher.acceptance import is_significant
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import (
    MAX_UNKNOWNS,
    Lattice,
    add_term,
    append_row,
    clear_lattice,
    compute_volume_ratio,
    solve_lattice,
)
from vpp.matcher.matches import Method
from vpp.matcher.prior import NO_COLUMN, TYPICAL_LEVEL, append_prior_rows
from vpp.matcher.steps import (
    PRESSURE_TOLERANCE,
    Gains,
    Steps,
    can_have_noise,
    compute_error,
    has_integral_term,
    has_level,
    set_level,
)

_STDS_PER_TOLERANCE = 4.0  # a tolerance is a worst-case bound


class Equation(NamedTuple):
    """A sum over the steps from `anchor` to `end`, in either order, with `steps.multiplier`."""

    anchor: int
    end: int
    total: float
    total_tolerance: float
    outside_probability: float
    method: Method


@register_function
def solve_equation(steps: Steps, gains: Gains, equation: Equation, lattice: Lattice) -> float:
    """Set the levels and integral terms of the span of `equation`, and return their p-value.

    If there is no significant solution, return 1 and leave them unchanged.
    """
    first, last = min(equation.anchor, equation.end), max(equation.anchor, equation.end)
    tolerance = equation.total_tolerance + _set_coefficients(steps, gains, equation)
    unknown_count, has_prior = _assign_columns(steps, first, last)
    if not 0 < unknown_count <= MAX_UNKNOWNS or steps[last].time_tolerance > 1e-12:
        return 1.0
    baseline_residual = _compute_residual(steps, gains, equation)

    for guided in (True, False):
        if guided and not (has_prior and unknown_count > 1):
            continue
        clear_lattice(lattice)
        append_prior_rows(steps, first, last, lattice, unknown_count, guided)
        row_weight = _STDS_PER_TOLERANCE / tolerance
        for t in range(first, last + 1):
            if steps[t].column != NO_COLUMN:
                add_term(
                    lattice, steps[t].column, steps[t].coefficient * rig.PRESSURE_STEP * row_weight
                )
        append_row(lattice, unknown_count, -baseline_residual * row_weight)
        # The true solution is at a distance of about √unknown_count. Skip the search if even a
        # much nearer solution would not be significant.
        if not is_significant(
            steps,
            compute_volume_ratio(lattice, unknown_count, 0.3 * np.sqrt(unknown_count)),
            equation.outside_probability,
        ):
            continue
        p_value = solve_lattice(lattice, unknown_count)
        if (
            is_significant(steps, p_value, equation.outside_probability)
            and _copy_solution(steps, first, last, lattice)
            and abs(_compute_residual(steps, gains, equation)) <= tolerance
            and _replay_controller(steps, gains, equation, False)
        ):
            _replay_controller(steps, gains, equation, True)
            return p_value
    return 1.0


@register_function
def _set_coefficients(steps: Steps, gains: Gains, equation: Equation) -> float:
    """Rewrite the sum as Σ multiplier·reading − Σ coefficient·error, and return its tolerance.

    A step's reading is its integral term if that is known, and otherwise its output.
    """
    first, last = min(equation.anchor, equation.end), max(equation.anchor, equation.end)
    steps[equation.anchor].multiplier = 0.0
    decay, propagated_multiplier = 1.0, steps[first].multiplier
    for t in range(first + 1, last + 1):
        decay *= 1 - steps[t].weight
        propagated_multiplier += steps[t].multiplier * decay
    steps[equation.anchor].multiplier = (
        -propagated_multiplier if equation.anchor == first else -propagated_multiplier / decay
    )

    tolerance, later_multipliers = 0.0, 0.0
    for t in range(last, first - 1, -1):
        step = steps[t]
        later_multipliers += step.multiplier
        step.coefficient = gains.ki * step.weight * later_multipliers if t > first else 0.0
        later_multipliers *= 1 - step.weight
        if step.multiplier and has_integral_term(step):
            tolerance += abs(step.multiplier) * step.integral_term_tolerance
        elif step.multiplier:
            tolerance += abs(step.multiplier) * step.output_tolerance
            step.coefficient += gains.kp * step.multiplier
        tolerance += abs(step.coefficient) * PRESSURE_TOLERANCE
    return tolerance


@register_function
def _assign_columns(steps: Steps, first: int, last: int) -> tuple[int, bool]:
    """Assign a column to each unknown level; return their count and whether any has a prior."""
    unknown_count, has_prior = 0, False
    for t in range(max(0, first - 2), min(len(steps), last + 3)):
        step = steps[t]
        step.column, step.candidate_level = NO_COLUMN, step.level
        if first <= t <= last and step.coefficient and not has_level(step):
            step.column, step.candidate_level = unknown_count, TYPICAL_LEVEL
            unknown_count += 1
            has_prior |= not np.isnan(step.prior_level)
    return unknown_count, has_prior


@register_function
def _compute_residual(steps: Steps, gains: Gains, equation: Equation) -> float:
    """Return the sum minus `equation.total` at the candidate levels."""
    residual = -equation.total
    for t in range(min(equation.anchor, equation.end), max(equation.anchor, equation.end) + 1):
        step = steps[t]
        if step.multiplier:
            residual += step.multiplier * (
                step.integral_term if has_integral_term(step) else step.output
            )
        if step.coefficient:
            residual -= step.coefficient * compute_error(step, gains, step.candidate_level)
    return residual


@register_function
def _copy_solution(steps: Steps, first: int, last: int, lattice: Lattice) -> bool:
    """Copy the solution to `candidate_level`, and return whether all levels are in range."""
    is_in_range = True
    for t in range(first, last + 1):
        step = steps[t]
        if step.column != NO_COLUMN:
            step.candidate_level = TYPICAL_LEVEL + lattice.solution[step.column]
            is_in_range &= 0 <= step.candidate_level < rig.LEVEL_COUNT
    return is_in_range


@register_function
def _replay_controller(steps: Steps, gains: Gains, equation: Equation, store: bool) -> bool:
    """Run the control law from the anchor, and return whether every clipped step would clip.

    If `store` is true, also store the levels, integral terms and links.
    """
    anchor = steps[equation.anchor]
    integral_term, tolerance = anchor.integral_term, anchor.integral_term_tolerance
    if not has_integral_term(anchor):
        integral_term = anchor.output - (
            gains.kp * compute_error(anchor, gains, anchor.candidate_level) if gains.kp else 0.0
        )
        tolerance = anchor.output_tolerance + gains.kp * PRESSURE_TOLERANCE

    is_consistent = True
    direction = 1 if equation.end > equation.anchor else -1
    for t in range(equation.anchor, equation.end + direction, direction):
        step = steps[t]
        if t != equation.anchor:
            later_step = steps[max(t, t - direction)]
            later_step.is_linked |= store
            error_gain = gains.ki * later_step.weight
            increment = error_gain * compute_error(later_step, gains, later_step.candidate_level)
            decay = 1 - later_step.weight
            integral_term = (
                decay * integral_term + increment
                if direction > 0
                else (integral_term - increment) / decay
            )
            tolerance = (
                tolerance * (decay if direction > 0 else 1 / decay)
                + error_gain * PRESSURE_TOLERANCE
            )
        if step.column != NO_COLUMN:
            output = gains.kp * compute_error(step, gains, step.candidate_level) + integral_term
            margin = step.u_in_tolerance + tolerance + 1e-9
            is_consistent &= step.u_in > 0 or output <= margin
            is_consistent &= step.u_in < rig.U_IN_MAX or output >= rig.U_IN_MAX - margin
            if store:
                set_level(step, step.candidate_level, equation.method)
        if store and not has_integral_term(step):
            step.integral_term, step.integral_term_tolerance = integral_term, tolerance
    return is_consistent or can_have_noise(gains)
