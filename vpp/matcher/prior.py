"""The Gaussian prior on unknown levels: near a smooth curve, or near a prediction.

The prior only orders the search. The acceptance rule limits the search volume, so a poor prior
reduces coverage and does not raise the error rate.
"""

import numpy as np

from vpp import rig
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import Lattice, add_term, append_row
from vpp.matcher.steps import Steps, has_level

NO_COLUMN = -1
TYPICAL_LEVEL, _TYPICAL_STD = 250, 250.0  # unknowns are offsets from TYPICAL_LEVEL
_RESTING_LEVEL, _RESTING_STD = rig.convert_to_level(6.2), 8.0
_NEIGHBOUR_RADIUS = 6
_MIN_JUMP, _DEFAULT_JUMP = 3.0, 60.0


@register_function
def append_prior_rows(
    steps: Steps, first: int, last: int, lattice: Lattice, size: int, guided: bool
) -> None:
    """Append the prior's rows to `lattice` for the unknown levels from `first` to `last`.

    If `guided` is true, use `steps.prior_level` instead of smoothness constraints.
    """
    jump_std, curvature_std = _estimate_roughness(steps, first, last)
    for t in range(first, min(last + 3, len(steps))):
        step = steps[t]
        if step.column != NO_COLUMN:
            mean, std = float(TYPICAL_LEVEL), _TYPICAL_STD
            if guided and not np.isnan(step.prior_level):
                mean, std = step.prior_level, step.prior_std
            elif t == 0:
                mean, std = _RESTING_LEVEL, _RESTING_STD
            add_term(lattice, step.column, 1 / std)
            append_row(lattice, size, (mean - TYPICAL_LEVEL) / std)
        if not guided:
            _append_difference_row(steps, t, (1 / jump_std, -1 / jump_std, 0.0), lattice, size)
            _append_difference_row(
                steps, t, (1 / curvature_std, -2 / curvature_std, 1 / curvature_std), lattice, size
            )


@register_function
def _append_difference_row(
    steps: Steps, t: int, factors: tuple[float, float, float], lattice: Lattice, size: int
) -> None:
    """Append the row Σ factors[lag]·level[t − lag] = 0, if each level is known or has a column."""
    term_count = 3 if factors[2] else 2
    for lag in range(term_count):
        if t < lag or not (has_level(steps[t - lag]) or steps[t - lag].column != NO_COLUMN):
            return
    right_side = 0.0
    for lag in range(term_count):
        step = steps[t - lag]
        if has_level(step):
            right_side -= factors[lag] * (step.level - TYPICAL_LEVEL)
        else:
            add_term(lattice, step.column, factors[lag])
    append_row(lattice, size, right_side)


@register_function
def _estimate_roughness(steps: Steps, first: int, last: int) -> tuple[float, float]:
    """Return the standard deviations of the first and second differences, from nearby jumps."""
    jump_sum, jump_count = 0.0, 0
    for t in range(
        max(1, first - _NEIGHBOUR_RADIUS), min(len(steps), last + _NEIGHBOUR_RADIUS + 1)
    ):
        if has_level(steps[t]) and has_level(steps[t - 1]):
            jump_sum += abs(steps[t].level - steps[t - 1].level)
            jump_count += 1
    jump_std = _MIN_JUMP + jump_sum / jump_count if jump_count else _DEFAULT_JUMP
    return 2 * jump_std, 1.5 * jump_std
