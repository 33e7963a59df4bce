"""The acceptance rule for every decoding method, and the identifiability of the gains.

    outside_probability × p_value ≤ MAX_ERROR_PROBABILITY

`p_value` is the probability that the search finds so close a fit by coincidence: the number of
candidates times the fraction that the input's precision admits. `outside_probability` is the
probability that the true solution is outside the search, since only then can a unique solution be
wrong.

Many fitting steps do not identify the gains, because three alternatives also fit every step:

- another target, an integer number of levels away, which shifts every level;
- both gains divided by one ratio, which multiplies every error by that ratio;
- another split of the same kp + ki, which rescales every jump into or out of an unobserved level.
"""

from typing import NamedTuple

from vpp import rig
from vpp.matcher.jit import register_function
from vpp.matcher.steps import UNKNOWN_LEVEL, Steps, has_level, is_unclipped

MAX_ERROR_PROBABILITY = 1e-5

# Values of `outside_probability`.
OUTSIDE_UNKNOWN = 1.0
OUTSIDE_NOISE_EDGE = 0.03  # noise starts or ends undetected at exactly this step
OUTSIDE_GAIN_LIST = 1e-3  # a gain or target is not in rig.GAINS or rig.TARGETS
_SIMPLE_RATIO_COUNT = 10  # gain ratios that can map integer levels to integer levels


@register_function
def is_significant(steps: Steps, p_value: float, outside_probability: float) -> bool:
    """Return whether a solution for `steps` with `p_value` satisfies the acceptance rule."""
    return outside_probability * p_value <= steps[0].max_error_probability


class FitEvidence(NamedTuple):
    p_value: float  # the probability that all fitting steps fit by coincidence
    shift_tolerance: float  # the largest undetectable shift of all levels


@register_function
def can_identify_gains(steps: Steps, evidence: FitEvidence, candidate_count: float) -> bool:
    """Return whether `evidence` excludes the other candidates, shifted targets and scaled gains."""
    if not is_significant(steps, candidate_count * evidence.p_value, OUTSIDE_UNKNOWN):
        return False
    distinct_count, divisor = _count_distinct_levels(steps)
    # A larger listed gain also fits if every jump is even.
    scaling_probability = _SIMPLE_RATIO_COUNT * (
        0.5 ** (distinct_count - 1) if divisor == 1 else 1.0
    )
    return distinct_count > 1 and is_significant(
        steps,
        compute_shift_p_value(evidence.shift_tolerance),
        OUTSIDE_GAIN_LIST + scaling_probability,
    )


@register_function
def can_separate_gains(steps: Steps) -> bool:
    """Return whether the decoded steps distinguish kp from ki.

    An unclipped step that is linked to the previous one has the same level under every split of
    kp + ki, and the links determine only ki·jump. So two such steps are required, joined by links
    and at different levels.
    """
    reference_level = UNKNOWN_LEVEL
    for t in range(len(steps)):
        step = steps[t]
        if not step.is_linked:
            reference_level = UNKNOWN_LEVEL
        elif is_unclipped(step):
            if reference_level != UNKNOWN_LEVEL and reference_level != step.level:
                return True
            reference_level = step.level
    return False


@register_function
def compute_shift_p_value(shift_tolerance: float) -> float:
    """Return the probability that a target is an integer number of levels from a listed one."""
    return len(rig.TARGETS) * 2 * shift_tolerance


@register_function
def is_new_level(steps: Steps, t: int) -> bool:
    """Return whether no step before `t` has its level. A repeated level adds no evidence."""
    is_new = has_level(steps[t])
    for earlier in range(t):
        is_new &= steps[earlier].level != steps[t].level
    return is_new


@register_function
def _count_distinct_levels(steps: Steps) -> tuple[int, int]:
    """Return the number of distinct levels and the greatest common divisor of their differences."""
    distinct_count, divisor, first_level = 0, 0, 0
    for t in range(len(steps)):
        if is_new_level(steps, t):
            first_level = first_level if distinct_count else steps[t].level
            distinct_count += 1
            remainder = abs(steps[t].level - first_level)
            while remainder:
                divisor, remainder = remainder, divisor % remainder
    return distinct_count, divisor
