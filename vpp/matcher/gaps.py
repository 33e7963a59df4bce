"""Gaps: clipped steps, or a short noise pulse, between two steps without noise.

The integral accumulates the errors inside the gap. From step s to step t, with I = integral_term,

    I[t] = Π (1 − weight)·I[s] + ki·Σ weight[j]·Π (1 − later weights)·error[j]

and at each end I is already known, or equals output − kp·error.
"""

from vpp.matcher.acceptance import OUTSIDE_NOISE_EDGE, OUTSIDE_UNKNOWN
from vpp.matcher.equation import Equation, solve_equation
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import MAX_UNKNOWNS, Lattice
from vpp.matcher.matches import Method
from vpp.matcher.steps import Gains, Steps, has_integral_term, has_level, is_unclipped


@register_function
def decode_gaps(steps: Steps, gains: Gains, lattice: Lattice) -> float:
    """Solve every solvable gap. Return the product of the p-values of those whose levels vary."""
    p_value, has_progress = 1.0, True
    while has_progress:
        has_progress = False
        for sweep in range(3):
            # Forwards and backwards from a known integral term, then between unclipped steps.
            direction = -1 if sweep == 1 else 1
            for index in range(len(steps)):
                anchor = index if direction > 0 else len(steps) - 1 - index
                step = steps[anchor]
                if not (has_integral_term(step) if sweep < 2 else is_unclipped(step)):
                    continue
                end = find_next_reading(steps, anchor, direction)
                if not _record_attempt(steps, anchor, end):
                    continue
                gap_p_value = solve_gap(steps, gains, anchor, end, lattice)
                has_progress |= gap_p_value < 1
                # A constant pressure repeats its equation, which adds no evidence.
                if steps[min(anchor, end) + 1].level != steps[max(anchor, end)].level:
                    p_value *= gap_p_value
    return p_value


@register_function
def bridge_noise(steps: Steps, gains: Gains, lattice: Lattice) -> None:
    """Solve undecoded unclipped steps between two known integral terms as a gap."""
    anchor, has_undecoded = -1, False
    for t in range(len(steps)):
        if has_integral_term(steps[t]):
            if anchor >= 0 and has_undecoded:
                solve_gap(steps, gains, anchor, t, lattice)
            anchor, has_undecoded = t, False
        else:
            has_undecoded |= is_unclipped(steps[t])


@register_function
def find_next_reading(steps: Steps, anchor: int, direction: int) -> int:
    """Return the nearest index in `direction` that is unclipped or has an integral term.

    Returns `anchor` if there is none within `MAX_UNKNOWNS` steps.
    """
    t = anchor + direction
    while 0 <= t < len(steps) and abs(t - anchor) <= MAX_UNKNOWNS:
        if has_integral_term(steps[t]) or is_unclipped(steps[t]):
            return t
        t += direction
    return anchor


@register_function
def solve_gap(steps: Steps, gains: Gains, anchor: int, end: int, lattice: Lattice) -> float:
    """Solve noise[end] = 0. Return the p-value, or 1 if there is no significant solution."""
    for t in range(min(anchor, end), max(anchor, end) + 1):
        steps[t].multiplier = 0.0
    steps[end].multiplier = 1.0
    # With one unknown between two known integral terms, the search covers every level.
    is_exhaustive = has_integral_term(steps[anchor]) and has_integral_term(steps[end])
    outside_probability = (
        OUTSIDE_NOISE_EDGE
        if is_exhaustive and _count_unknowns(steps, anchor, end) == 1
        else OUTSIDE_UNKNOWN
    )
    return solve_equation(
        steps, gains, Equation(anchor, end, 0.0, 0.0, outside_probability, Method.GAP), lattice
    )


@register_function
def _count_unknowns(steps: Steps, anchor: int, end: int) -> int:
    first = min(anchor, end)
    unknown_count = 0 if has_integral_term(steps[first]) else 1
    for t in range(first + 1, max(anchor, end) + 1):
        unknown_count += not has_level(steps[t])
    return unknown_count


@register_function
def _record_attempt(steps: Steps, anchor: int, end: int) -> bool:
    """Record an attempt at this gap, and return whether its number of unknowns is new.

    Each search adds to the error probability, so an identical one is never repeated.
    """
    # decode_runs has already tried every isolated pair.
    is_isolated_pair = abs(end - anchor) == 1 and not has_integral_term(steps[anchor])
    unknown_count = _count_unknowns(steps, anchor, end)
    later_step = steps[max(anchor, end)]
    if (
        end == anchor
        or is_isolated_pair
        or unknown_count == 0
        or unknown_count == later_step.attempted_unknown_count
    ):
        return False
    later_step.attempted_unknown_count = unknown_count
    return True
