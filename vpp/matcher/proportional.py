"""Controllers with ki = 0, whose steps are independent:

error = output/kp    at every unclipped step
"""

import numpy as np

from vpp import rig
from vpp.matcher.acceptance import FitEvidence, can_identify_gains, is_new_level
from vpp.matcher.jit import register_function
from vpp.matcher.matches import Method
from vpp.matcher.steps import (
    NO_GAINS,
    PRESSURE_TOLERANCE,
    Gains,
    Steps,
    compute_level,
    is_on_grid,
    is_unclipped,
    reset_decoded_state,
    set_level,
)

_KP = rig.GAINS[1:]
_CANDIDATE_COUNT = len(_KP) * len(rig.TARGETS)


@register_function
def find_proportional_gains(steps: Steps) -> Gains:
    """Return the gains that put every unclipped step on the grid, and decode those steps.

    Returns `NO_GAINS` if there are none.
    """
    for kp in _KP:
        for target in rig.TARGETS:
            gains = Gains(kp, 0.0, target)
            if _try_gains(steps, gains):
                return gains
    return NO_GAINS


@register_function
def _try_gains(steps: Steps, gains: Gains) -> bool:
    """Decode `steps` with `gains`. Return whether they are identified; if not, reset `steps`."""
    p_value, shift_tolerance, fits = 1.0, np.inf, True
    for t in range(1, len(steps)):
        step = steps[t]
        if not is_unclipped(step):
            continue
        level = compute_level(step, gains, step.output / gains.kp)
        tolerance = (step.output_tolerance / gains.kp + 2 * PRESSURE_TOLERANCE) / rig.PRESSURE_STEP
        fits = is_on_grid(level, tolerance)
        if not fits:
            break
        set_level(step, int(np.rint(level)), Method.PROPORTIONAL)
        shift_tolerance = min(shift_tolerance, tolerance)
        if is_new_level(steps, t):
            p_value *= min(1.0, 2 * tolerance)
    if shift_tolerance == np.inf:
        return False
    if fits and can_identify_gains(
        steps, FitEvidence(p_value, shift_tolerance), float(_CANDIDATE_COUNT)
    ):
        return True
    reset_decoded_state(steps)
    return False
