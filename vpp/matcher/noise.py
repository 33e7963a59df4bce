"""Steps under a triangle or ramp of noise, which is linear in time on each side.

The next few unclipped steps from a known integral term give one equation, in one of three shapes:

    line      slope(0, 1) = slope(1, 2)
    mirror    slope(0, 1) = −(the slope found on the triangle's other side)
    apex      slope(0, 1) = −slope(2, 3)

where slope(i, j) = (noise[j] − noise[i])/(time[j] − time[i]). The last steps may be noise-only: the
controller's output has clipped to zero, so noise = u_in. Once a line is known, further steps are
solved one at a time. They also confirm the line, which low-precision input requires.
"""

import numpy as np

from vpp.matcher.acceptance import OUTSIDE_UNKNOWN, is_significant
from vpp.matcher.equation import Equation, solve_equation
from vpp.matcher.gaps import find_next_reading
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import Lattice
from vpp.matcher.matches import Method
from vpp.matcher.noise_lines import Line, Point, evaluate_line, fit_line
from vpp.matcher.steps import (
    PRESSURE_TOLERANCE,
    UNKNOWN_LEVEL,
    Gains,
    Steps,
    compute_error,
    has_integral_term,
    reset_decoded_state,
)

_MIRROR, _LINE, _APEX = 2, 3, 4  # each shape's value is its step count
# (shape, noise-only step count), in search order. The winners used only the first.
_SHAPES = np.array([(_LINE, 0), (_LINE, 2), (_LINE, 1), (_MIRROR, 0), (_MIRROR, 1), (_APEX, 0)])
_MAX_PROVISIONAL_P_VALUE = 0.1  # such a solution is rolled back unless later steps confirm it


@register_function
def decode_noise(steps: Steps, gains: Gains, lattice: Lattice, all_methods: bool) -> None:
    """Decode the steps under noise. If `all_methods` is false, try only the line shape."""
    line = Line(Point(0.0, 0.0, 0.0), np.nan, 0.0)
    for row in range(len(_SHAPES) if all_methods else 1):
        shape, noise_only_count = _SHAPES[row, 0], _SHAPES[row, 1]
        for direction in (1, -1):
            for index in range(len(steps)):
                anchor = index if direction > 0 else len(steps) - 1 - index
                indices = _select_steps(steps, anchor, direction)
                if indices[shape - 1] < 0 or (shape == _MIRROR and np.isnan(line.slope)):
                    continue
                equation = _build_equation(steps, anchor, indices, shape, noise_only_count, line)
                p_value = solve_equation(steps, gains, equation, lattice)
                if p_value == 1:
                    continue
                steps[equation.end].p_value = p_value
                start = _compute_noise(steps, gains, indices[2 if shape == _APEX else 0])
                candidate_line = fit_line(start, _compute_noise(steps, gains, indices[shape - 1]))
                last = _extend_line(steps, gains, equation.end, direction, candidate_line, lattice)
                if _prune_solutions(steps, gains, anchor, equation.end, last) < 1:
                    line = candidate_line


@register_function
def _select_steps(steps: Steps, anchor: int, direction: int) -> tuple[int, int, int, int]:
    """Return the next four undecoded unclipped indices from `anchor`, padded with −1."""
    first = _find_next_undecoded(
        steps, anchor if has_integral_term(steps[anchor]) else -1, direction
    )
    second = _find_next_undecoded(steps, first, direction)
    third = _find_next_undecoded(steps, second, direction)
    return first, second, third, _find_next_undecoded(steps, third, direction)


@register_function
def _find_next_undecoded(steps: Steps, t: int, direction: int) -> int:
    """Return the index of the next unclipped step if it has no integral term; otherwise −1."""
    if t < 0:
        return -1
    next_index = find_next_reading(steps, t, direction)
    return -1 if next_index == t or has_integral_term(steps[next_index]) else next_index


@register_function
def _build_equation(
    steps: Steps,
    anchor: int,
    indices: tuple[int, int, int, int],
    shape: int,
    noise_only_count: int,
    other_line: Line,
) -> Equation:
    """Return the equation for `shape`, multiplied by time[1] − time[0], and set its multipliers."""
    last = indices[shape - 1]
    for t in range(min(anchor, last), max(anchor, last) + 1):
        steps[t].multiplier = 0.0
    span = steps[indices[1]].time - steps[indices[0]].time
    steps[indices[0]].multiplier, steps[indices[1]].multiplier = -1.0, 1.0

    total, tolerance = 0.0, 0.0
    if shape == _MIRROR:
        total, tolerance = -other_line.slope * span, other_line.slope_tolerance * abs(span)
    else:
        previous = indices[shape - 2]
        multiplier = (
            (1.0 if shape == _APEX else -1.0) * span / (steps[last].time - steps[previous].time)
        )
        steps[previous].multiplier -= multiplier
        steps[last].multiplier += multiplier

    for index in range(shape - noise_only_count, shape):
        step = steps[indices[index]]
        total -= step.multiplier * step.u_in
        tolerance += abs(step.multiplier) * step.u_in_tolerance
    end = indices[shape - noise_only_count - 1]
    return Equation(
        anchor,
        end,
        total,
        tolerance,
        _get_outside_probability(steps, anchor, end, shape - noise_only_count),
        Method.NOISE,
    )


@register_function
def _get_outside_probability(steps: Steps, anchor: int, end: int, unclipped_count: int) -> float:
    """Return the provisional value unless the span has clipped steps, which nothing can confirm."""
    provisional = steps[0].max_error_probability / _MAX_PROVISIONAL_P_VALUE
    return provisional if abs(end - anchor) == unclipped_count else OUTSIDE_UNKNOWN


@register_function
def _compute_noise(steps: Steps, gains: Gains, t: int) -> Point:
    """Return the noise at step `t`, which is decoded or noise-only."""
    step = steps[t]
    if not has_integral_term(step):
        return Point(step.time, step.u_in, step.u_in_tolerance)
    proportional = gains.kp * compute_error(step, gains, step.level) if gains.kp else 0.0
    tolerance = step.u_in_tolerance + step.integral_term_tolerance + gains.kp * PRESSURE_TOLERANCE
    return Point(step.time, step.u_in - proportional - step.integral_term, tolerance)


@register_function
def _extend_line(
    steps: Steps, gains: Gains, anchor: int, direction: int, line: Line, lattice: Lattice
) -> int:
    """Decode the steps on `line` beyond `anchor`, and return the index of the last."""
    end = _find_next_undecoded(steps, anchor, direction)
    while end >= 0:
        point = evaluate_line(line, steps[end].time)
        # Skip noise-only steps, which contain no information about the level.
        if abs(steps[end].u_in - point.noise) > steps[end].u_in_tolerance + point.tolerance:
            for t in range(min(anchor, end), max(anchor, end) + 1):
                steps[t].multiplier = 1.0 if t == end else 0.0
            outside_probability = _get_outside_probability(steps, anchor, end, 1)
            equation = Equation(
                anchor, end, point.noise, point.tolerance, outside_probability, Method.NOISE
            )
            steps[end].p_value = solve_equation(steps, gains, equation, lattice)
            if steps[end].p_value == 1:
                break
            anchor = end
        end = _find_next_undecoded(steps, end, direction)
    return anchor


@register_function
def _prune_solutions(steps: Steps, gains: Gains, anchor: int, fit_end: int, last: int) -> float:
    """Roll back each provisional solution that is not significant together with the later ones.

    Returns the p-value of the line, or 1 if all of it was rolled back.
    """
    direction = 1 if last > anchor else -1
    later_p_value, p_value = 1.0, 1.0
    for t in range(last, fit_end - direction, -direction):
        if steps[t].p_value == 1:
            continue
        p_value = later_p_value * steps[t].p_value
        # A constant pressure repeats its equation, which adds no evidence.
        solved_index = t if gains.kp or direction > 0 else t + 1
        if t != fit_end and steps[solved_index].level != steps[solved_index - direction].level:
            later_p_value = p_value
        if not is_significant(steps, p_value, OUTSIDE_UNKNOWN):
            _roll_back_solution(steps, gains, anchor if t == fit_end else t - direction, last)
            p_value = 1.0
    return p_value


@register_function
def _roll_back_solution(steps: Steps, gains: Gains, anchor: int, end: int) -> None:
    """Reset the state that the equations from `anchor` to `end` decoded."""
    reset_decoded_state(steps[anchor + 1 : end + 1] if end > anchor else steps[end:anchor])
    if end < anchor:
        steps[anchor].is_linked = False
        if gains.kp == 0:  # the level then appears only in the link to the previous step
            steps[anchor].level = UNKNOWN_LEVEL
