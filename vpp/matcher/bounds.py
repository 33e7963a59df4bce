"""Lower and upper bounds on the pressures that stay unmatched.

    output[t] = (kp + ki·a)·error[t] + (1 − a)·integral_term[t−1],    a = weight[t]

u_in = 0 implies output ≤ 0, and u_in = 100 implies output ≥ 100. The integral term is propagated as
an interval, so the bounds are exact, and tightest just after a matched step.
"""

from typing import Any

import numpy as np

from vpp import rig
from vpp.matcher.jit import register_function
from vpp.matcher.runs import compute_weight_tolerance
from vpp.matcher.steps import (
    Gains,
    Steps,
    can_have_noise,
    compute_error,
    compute_level,
    convert_to_pressure,
    has_integral_term,
    has_level,
    is_unclipped,
)

_U_IN_MARGIN = 1e-6  # added to the tolerances
_MAX_WEIGHT = 0.05 / (0.05 + rig.INTEGRAL_SECONDS)


@register_function
def bound_pressures(steps: Steps, gains: Gains, lower: Any, upper: Any) -> None:
    """Write the bounds of unmatched steps to `lower` and `upper`, which start at the breath's row
    0.

    Writes nothing if the breath can have noise or violates the control law.
    """
    if can_have_noise(gains) or (gains.ki > 0 and violates_control_law(steps)):
        return
    min_error = rig.PEEP - rig.PRESSURE_MAX
    max_error = rig.TARGETS[-1] - rig.PRESSURE_MIN
    min_term, max_term = gains.ki * min_error, gains.ki * max_error
    for t in range(len(steps)):
        step = steps[t]
        if step.weight > _MAX_WEIGHT:  # rows may be missing, so the integral term is unknown
            min_term, max_term = gains.ki * min_error, gains.ki * max_error
        decay, error_gain = 1 - step.weight, gains.ki * step.weight
        drift = (
            compute_weight_tolerance(steps, t) * gains.ki * (max_error - min_error) if t else 0.0
        )
        min_term, max_term = decay * min_term - drift, decay * max_term + drift

        min_level, max_level = (
            (step.level, step.level) if has_level(step) else (0, rig.LEVEL_COUNT - 1)
        )
        if not has_level(step) and gains.kp + error_gain > 0 and not np.isnan(step.rise):
            tolerance = step.u_in_tolerance + _U_IN_MARGIN
            if step.u_in < rig.U_IN_MAX:
                error = (step.u_in + tolerance - min_term) / (gains.kp + error_gain)
                min_level = max(min_level, int(np.ceil(compute_level(step, gains, error))))
            if step.u_in > 0:
                error = (step.u_in - tolerance - max_term) / (gains.kp + error_gain)
                max_level = min(max_level, int(np.floor(compute_level(step, gains, error))))
            if min_level > max_level:
                return  # no level satisfies the control law
            if min_level > 0:
                lower[t] = convert_to_pressure(min_level)
            if max_level < rig.LEVEL_COUNT - 1:
                upper[t] = convert_to_pressure(max_level)

        if has_integral_term(step):
            min_term = step.integral_term - step.integral_term_tolerance
            max_term = step.integral_term + step.integral_term_tolerance
        elif t > 0:
            min_term += error_gain * compute_error(step, gains, max_level)
            max_term += error_gain * compute_error(step, gains, min_level)


@register_function
def violates_control_law(steps: Steps) -> bool:
    """Return whether two adjacent unclipped steps after step 0 have no link."""
    is_violated = False
    for t in range(2, len(steps)):
        is_violated |= (
            is_unclipped(steps[t - 1]) and is_unclipped(steps[t]) and not steps[t].is_linked
        )
    return is_violated
