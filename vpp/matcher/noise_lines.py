"""Straight lines of noise, and ramps that cover the entire inhale and so mask the gains.

Such a ramp drives the pressure above the target, so the controller's output clips to zero and u_in
is noise only:

    u_in = height + slope·time

After the ramp is subtracted, the earlier steps decode normally.
"""

from typing import NamedTuple

from vpp.matcher.jit import register_function
from vpp.matcher.steps import Steps, is_unclipped, subtract_noise


class Point(NamedTuple):
    time: float
    noise: float
    tolerance: float


class Line(NamedTuple):
    origin: Point
    slope: float
    slope_tolerance: float


@register_function
def fit_line(start: Point, origin: Point) -> Line:
    """Return the line through two points, with the tolerance of its slope."""
    span = origin.time - start.time
    slope = (origin.noise - start.noise) / span
    return Line(origin, slope, (start.tolerance + origin.tolerance) / abs(span))


@register_function
def evaluate_line(line: Line, time: float) -> Point:
    """Return the noise and its tolerance on `line` at `time`."""
    elapsed = time - line.origin.time
    noise = line.origin.noise + line.slope * elapsed
    return Point(time, noise, line.origin.tolerance + line.slope_tolerance * abs(elapsed))


@register_function
def subtract_ramp(steps: Steps) -> bool:
    """Subtract the longest falling line of at least three steps, and return whether one exists."""
    best_first, best_last = 0, 0
    for first in range(len(steps) - 2):
        last = first + 1
        while last + 1 < len(steps) and is_on_falling_line(steps, first, last):
            last += 1
        if last - first > max(1, best_last - best_first):
            best_first, best_last = first, last
    if best_last == 0:
        return False

    line = _fit_u_in_line(steps, best_last, best_first)
    for t in range(len(steps)):
        point = evaluate_line(line, steps[t].time)
        if point.noise > 0:
            subtract_noise(steps[t], point.noise, point.tolerance)
    return True


@register_function
def is_on_falling_line(steps: Steps, first: int, last: int) -> bool:
    """Return whether step `last` + 1 continues a falling line of u_in from `first` to `last`."""
    line, step = _fit_u_in_line(steps, first, last), steps[last + 1]
    point = evaluate_line(line, step.time)
    are_unclipped = is_unclipped(steps[first]) and is_unclipped(steps[last]) and is_unclipped(step)
    return (
        are_unclipped
        and line.slope < 0
        and abs(step.u_in - point.noise) <= point.tolerance + step.u_in_tolerance
    )


@register_function
def _fit_u_in_line(steps: Steps, start_index: int, end_index: int) -> Line:
    start, end = steps[start_index], steps[end_index]
    return fit_line(
        Point(start.time, start.u_in, start.u_in_tolerance),
        Point(end.time, end.u_in, end.u_in_tolerance),
    )
