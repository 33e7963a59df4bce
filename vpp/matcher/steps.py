"""The per-step state of one inhale, and the control law in terms of it.

With integral_term = ki·integral and a = weight[t], the law is

    integral_term[t] = (1 − a)·integral_term[t−1] + ki·a·error[t]
    output[t] = kp·error[t] + integral_term[t]

A level is the index of one of the sensor's 950 pressures. A field named `x_tolerance` bounds the
absolute error of `x`.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vpp import rig
from vpp.matcher.jit import register_function
from vpp.matcher.matches import Method

UNKNOWN_LEVEL = -1
PRESSURE_TOLERANCE = 2.5e-14  # maximum distance of a sensor reading from the ideal grid

STEP_DTYPE = np.dtype(
    [
        # Inputs
        ("time", "f8"),
        ("time_tolerance", "f8"),
        ("u_in", "f8"),
        ("u_in_tolerance", "f8"),
        ("weight", "f8"),  # dt/(dt + 0.5)
        ("rise", "f8"),  # fraction of the target's rise from PEEP; NaN if unknown
        ("prior_level", "f8"),  # a predicted level, or NaN
        ("prior_std", "f8"),
        ("max_error_probability", "f8"),  # of the acceptance rule; the same in every step
        # The controller's output if the noise is as assumed; NaN where clipping masks it
        ("output", "f8"),
        ("output_tolerance", "f8"),
        # Decoded state
        ("level", "i8"),
        ("method", "i8"),
        ("integral_term", "f8"),  # NaN if unknown
        ("integral_term_tolerance", "f8"),
        ("is_linked", "i8"),  # whether a satisfied equation joins this step to the previous
        # Scratch space for equations
        ("multiplier", "f8"),
        ("coefficient", "f8"),
        ("column", "i8"),
        ("candidate_level", "i8"),
        ("p_value", "f8"),  # of the provisional equation that ends here, or 1
        ("attempted_unknown_count", "i8"),
    ]
)
Steps: TypeAlias = Any  # a record array of STEP
Step: TypeAlias = Any  # one of its records


class Gains(NamedTuple):
    kp: float
    ki: float
    target: float


NO_GAINS = Gains(np.nan, np.nan, np.nan)

convert_to_pressure = register_function(rig.convert_to_pressure)
convert_to_level = register_function(rig.convert_to_level)


@register_function
def get_target(step: Step, gains: Gains) -> float:
    """Return the target pressure at `step`, which is below `gains.target` only at step 0."""
    return rig.PEEP + (gains.target - rig.PEEP) * step.rise


@register_function
def compute_error(step: Step, gains: Gains, level: int) -> float:
    """Return the controller's error at `step` if the sensor read `level`."""
    return get_target(step, gains) - convert_to_pressure(level)


@register_function
def compute_level(step: Step, gains: Gains, error: float) -> float:
    """Return the unrounded level that gives `error`: the inverse of `compute_error`."""
    return convert_to_level(get_target(step, gains) - error)


@register_function
def is_on_grid(level: float, tolerance: float) -> bool:
    """Return whether `level` is within `tolerance` of a sensor level. False for NaN."""
    return abs(level - np.rint(level)) <= tolerance and -0.5 < level < rig.LEVEL_COUNT - 0.5


@register_function
def is_unclipped(step: Step) -> bool:
    """Return whether the controller's output at `step` is observable in u_in."""
    return not np.isnan(step.output)


@register_function
def has_integral_term(step: Step) -> bool:
    return not np.isnan(step.integral_term)


@register_function
def has_level(step: Step) -> bool:
    return step.level != UNKNOWN_LEVEL


@register_function
def set_level(step: Step, level: int, method: Method) -> None:
    step.level = level
    step.method = method.value


@register_function
def subtract_noise(step: Step, noise: float, tolerance: float) -> None:
    """Set the output of `step` to u_in − `noise`, or to NaN if it may have been clipped.

    u_in = clip(clip(output) + noise), so either clip can mask the output.
    """
    step.output = step.u_in - noise
    step.output_tolerance = step.u_in_tolerance + tolerance
    if not (0 < step.u_in < rig.U_IN_MAX and step.output > step.output_tolerance):
        step.output = np.nan


@register_function
def reset_decoded_state(steps: Steps) -> None:
    """Clear the levels, integral terms and links of `steps`."""
    for t in range(len(steps)):
        step = steps[t]
        set_level(step, UNKNOWN_LEVEL, Method.NONE)
        step.integral_term = np.nan
        step.is_linked, step.attempted_unknown_count, step.p_value = False, 0, 1.0


@register_function
def can_have_noise(gains: Gains) -> bool:
    """Return whether the rig ever added noise to a controller with `gains`."""
    is_listed = False
    for kp, ki in rig.NOISY_GAINS:
        is_listed |= kp == gains.kp and ki == gains.ki
    return is_listed
